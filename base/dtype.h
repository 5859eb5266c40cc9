#pragma once

#include <bit>
#include <cstdint>

#include "base/range.h"

namespace lockstep {

enum class DType : uint8_t {
  // Each value stands alone.
  kF32,
  kBF16,
  kF16,
  kE4M3,
  // Runs of a row share their scales (blocks.h). All but the first are GGUF's.
  kFP8,
  kQ8_0,
  kQ4_0,
  kQ5_0,
  kQ5_1,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kQ2_K,
  kIQ2_XXS,
  kMXFP4,
};

inline constexpr DType kBlockedTypes[] = {DType::kFP8,  DType::kQ8_0,    DType::kQ4_0, DType::kQ5_0,
                                          DType::kQ5_1, DType::kQ4_K,    DType::kQ5_K, DType::kQ6_K,
                                          DType::kQ2_K, DType::kIQ2_XXS, DType::kMXFP4};

constexpr bool is_blocked(DType type) { return type >= DType::kFP8; }

// A block's bytes are its header of scales, and one code for each value.
struct BlockFormat {
  const char* name;
  int values;
  int code_bits;
  int header_bytes;

  constexpr int bytes() const { return header_bytes + values * code_bits / 8; }
};

constexpr BlockFormat format_of(DType type) {
  // clang-format off
  switch (type) {
    case DType::kF32:  return {"f32",    1, 32,  0};
    case DType::kBF16: return {"bf16",   1, 16,  0};
    case DType::kF16:  return {"f16",    1, 16,  0};
    case DType::kE4M3: return {"e4m3",   1,  8,  0};
    case DType::kFP8:  return {"fp8",  128,  8,  4};
    case DType::kQ8_0: return {"q8_0",  32,  8,  2};
    case DType::kQ4_0: return {"q4_0",  32,  4,  2};
    case DType::kQ5_0: return {"q5_0",  32,  5,  2};
    case DType::kQ5_1: return {"q5_1",  32,  5,  4};
    case DType::kQ4_K: return {"q4_k", 256,  4, 16};
    case DType::kQ5_K: return {"q5_k", 256,  5, 16};
    case DType::kQ6_K: return {"q6_k", 256,  6, 18};
    case DType::kQ2_K: return {"q2_k", 256,  2, 20};
    case DType::kMXFP4: return {"mxfp4", 32, 4,  1};
    // Its codes are shared: each eight values have a place in a table, signs, and part of a scale.
    case DType::kIQ2_XXS: return {"iq2_xxs", 256, 2, 2};
  }
  // clang-format on
  return {};
}

constexpr const char* name_of(DType type) { return format_of(type).name; }

// Of one value, in a type that is not blocked.
constexpr int size_of(DType type) { return format_of(type).bytes(); }

// Of `values` neighbours from the start of a row. A last block that they do not fill is whole.
constexpr int64_t bytes_of(DType type, int64_t values) {
  return ceil_div(values, format_of(type).values) * format_of(type).bytes();
}

constexpr float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds to nearest, ties to even.
constexpr uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (value != value) return 0x7fff;
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

// Moving the fields into a float's places and rescaling handles subnormals too.
constexpr float f16_to_float(uint16_t bits) {
  const uint32_t magnitude = uint32_t{bits & 0x7fffu} << 13;
  const bool finite = (bits & 0x7c00) != 0x7c00;
  const float value = finite ? std::bit_cast<float>(magnitude) * 0x1p112f
                             : std::bit_cast<float>(magnitude | 0x7f800000u);
  return bits & 0x8000 ? -value : value;
}

// The format has no infinity, and 0x7f and 0xff are NaN.
constexpr float e4m3_to_float(uint8_t bits) {
  const uint32_t magnitude = bits & 0x7fu;
  const float value = magnitude == 0x7f ? std::bit_cast<float>(0x7fc00000u)
                                        : std::bit_cast<float>(magnitude << 20) * 0x1p120f;
  return bits & 0x80 ? -value : value;
}

inline constexpr float kLargestE4M3 = 448;

// The magnitude's code in a float format with `kFraction` bits and a bias of `kBias`, rounded to
// nearest even. It is not limited to the format's range.
template <int kFraction, int kBias>
constexpr uint32_t narrow_magnitude(float value) {
  constexpr int kDropped = 23 - kFraction;
  constexpr uint32_t kLeastNormal = uint32_t{128 - kBias} << 23;
  const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7fffffffu;
  if (bits < kLeastNormal) {
    // In this sum the last bit is worth one subnormal step.
    constexpr uint32_t kAnchor = kLeastNormal + (uint32_t{kDropped} << 23);
    return std::bit_cast<uint32_t>(std::bit_cast<float>(bits) + std::bit_cast<float>(kAnchor)) -
           kAnchor;
  }
  const uint32_t rebiased = bits - (kLeastNormal - (1u << 23));
  return (rebiased + (1u << (kDropped - 1)) - 1 + ((rebiased >> kDropped) & 1)) >> kDropped;
}

// Rounds to nearest even.
constexpr uint16_t float_to_f16(float value) {
  if (value != value) return 0x7fff;
  const uint32_t code = narrow_magnitude<10, 15>(value);
  return static_cast<uint16_t>((std::bit_cast<uint32_t>(value) >> 31 << 15) |
                               (code < 0x7c00 ? code : 0x7c00));
}

// Rounds to nearest even, and saturates.
constexpr uint8_t float_to_e4m3(float value) {
  if (value != value) return 0x7f;
  const uint32_t code = narrow_magnitude<3, 7>(value);
  return static_cast<uint8_t>((std::bit_cast<uint32_t>(value) >> 31 << 7) |
                              (code < 0x7e ? code : 0x7e));
}

// Converts `count` values from the start of a row, rounding to nearest even. `to` is not blocked,
// unless it is `from`. Neither pointer needs to be aligned.
void convert(DType from, const void* source, DType to, void* target, int64_t count);

}  // namespace lockstep
