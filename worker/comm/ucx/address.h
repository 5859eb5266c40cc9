#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"

namespace lockstep::ucx {

// A mesh's address: UCX's own, with a random number that no other mesh shares, and a checksum.
std::string wrap_address(std::string_view native);

// UCX reads an address without knowing its length, so a damaged one must not reach it.
Result<std::string_view> unwrap_address(std::string_view address);

// The same on ranks that were given the same addresses, and on no others.
uint64_t group_id(std::span<const std::string> addresses);

}  // namespace lockstep::ucx
