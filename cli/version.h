#pragma once

#include <string>

namespace lockstep {

// "0.1.0+5f2c0a91d3e4b786": the release, and the id of this very binary.
std::string version();

}  // namespace lockstep
