#pragma once

#include <bit>
#include <cstdint>

namespace lockstep {

enum class DType : uint8_t { kF32, kBF16, kF16 };

constexpr int size_of(DType type) { return type == DType::kF32 ? 4 : 2; }

constexpr const char* name_of(DType type) {
  return type == DType::kF32 ? "f32" : type == DType::kBF16 ? "bf16" : "f16";
}

constexpr float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds to nearest, ties to even.
constexpr uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (value != value) return 0x7fff;
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

// Converts `count` values, rounding to nearest even. Neither pointer needs to be aligned.
void convert(DType from, const void* source, DType to, void* target, int64_t count);

}  // namespace lockstep
