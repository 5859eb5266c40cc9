#pragma once

#include <cstdint>

// Counter-based randomness: a value is a pure function of its key and index, on any device.

namespace lockstep {

// Element `index` of the SplitMix64 sequence that starts at `key`.
constexpr uint64_t random_bits(uint64_t key, uint64_t index) {
  uint64_t z = key + (index + 1) * 0x9e3779b97f4a7c15ull;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
  return z ^ (z >> 31);
}

// Uniform in centre ± spread.
constexpr float dummy_value(uint64_t key, int64_t index, float centre, float spread) {
  const auto bits = static_cast<int32_t>(random_bits(key, static_cast<uint64_t>(index)) >> 40);
  return centre + spread * (static_cast<float>(bits - (1 << 23)) * 0x1p-23f);
}

}  // namespace lockstep
