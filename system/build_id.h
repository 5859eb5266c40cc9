#pragma once

#include <string>

namespace lockstep {

// The start of the linker's hash of the running program, in hexadecimal. It changes whenever the
// code does, and survives stripping and relocation. The program must be linked with --build-id.
std::string build_id();

}  // namespace lockstep
