#pragma once

#include <string>

#include "system/binary_file.h"

namespace lockstep {

// The caller bounds `count`.
Result<std::string> read_bytes(const BinaryFile& file, int64_t offset, int64_t count);

}  // namespace lockstep
