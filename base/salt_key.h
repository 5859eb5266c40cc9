#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace lockstep {

// Where the keys of a request's prefixes start: zeros without a salt, and otherwise half of the
// salt's SHA-256. Nobody can find a second salt with the same key, or aim at the prefixes of a salt
// that they do not know.
std::array<uint64_t, 2> salt_key(std::string_view cache_salt);

}  // namespace lockstep
