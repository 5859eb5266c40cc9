#pragma once

#include <bit>
#include <cstdint>

#include "base/dtype.h"
#include "base/lattice.h"

// What the bytes of a block mean, as checkpoints store them. This is the definition that every
// kernel is tested against, and kernels may call it.

namespace lockstep {

// Where in a block its codes start. Q6_K has its header after them, and Q2_K around them.
constexpr int codes_offset(DType type) {
  return type == DType::kQ6_K ? 0 : type == DType::kQ2_K ? 16 : format_of(type).header_bytes;
}

// And where a byte of its header is.
constexpr int header_offset(DType type, int byte) {
  const BlockFormat format = format_of(type);
  return byte < codes_offset(type) ? byte : byte + format.bytes() - format.header_bytes;
}

// A value of these types is one of a few that its run can have, so a GPU makes those and picks.
constexpr bool is_tabled(DType type) {
  return type == DType::kQ2_K || type == DType::kIQ2_XXS || type == DType::kMXFP4;
}

// What an integer code has added to it, so that it is not negative.
constexpr int zero_code(DType type) {
  const bool centred =
      type == DType::kQ8_0 || type == DType::kQ4_0 || type == DType::kQ5_0 || type == DType::kQ6_K;
  return centred ? 1 << (format_of(type).code_bits - 1) : 0;
}

// The code of value `i` of a block. IQ2_XXS has none for single values: see lattice.h.
constexpr uint8_t code_at(DType type, const uint8_t* block, int i) {
  const uint8_t* const codes = block + codes_offset(type);
  const auto field = [codes](int byte, int shift, int bits) {
    return (codes[byte] >> shift) & ((1 << bits) - 1);
  };
  switch (type) {
    case DType::kQ8_0:
      return codes[i] ^ 0x80;
    case DType::kQ4_0:
    case DType::kMXFP4:
      return field(i % 16, i / 16 * 4, 4);
    case DType::kQ2_K:
      return field(i / 128 * 32 + i % 32, i / 32 % 4 * 2, 2);
    case DType::kQ5_0:
    case DType::kQ5_1:
      return field(4 + i % 16, i / 16 * 4, 4) | field(i / 8, i % 8, 1) << 4;
    case DType::kQ4_K:
      return field(i / 64 * 32 + i % 32, i / 32 % 2 * 4, 4);
    case DType::kQ5_K:
      return field(32 + i / 64 * 32 + i % 32, i / 32 % 2 * 4, 4) | field(i % 32, i / 32, 1) << 4;
    case DType::kQ6_K:
      return field(i / 128 * 64 + i % 64, i / 64 % 2 * 4, 4) |
             field(128 + i / 128 * 32 + i % 32, i / 32 % 4 * 2, 2) << 4;
    default:
      return codes[i];
  }
}

// An integer code stands for (code - zero_code) * scale + offset, where only the sum can round. An
// FP8 code is an e4m3 number, and stands for that number * scale. An MXFP4 code is an e2m1 number,
// and stands for twice that number * scale, which is half of the block's power of two.
struct CodeScale {
  float scale = 0;
  float offset = -0.0f;  // adding this keeps the sign of a zero
};

// Of value `i` of a block whose header has the bytes header(0), header(1) and so on.
template <class Header>
constexpr CodeScale scale_at(DType type, const Header& header, int i) {
  const auto pair = [&](int at) { return static_cast<uint16_t>(header(at) | header(at + 1) << 8); };
  switch (type) {
    case DType::kFP8:
      return {std::bit_cast<float>(pair(0) | uint32_t{pair(2)} << 16)};
    case DType::kQ5_1:
      return {f16_to_float(pair(0)), f16_to_float(pair(2))};
    case DType::kQ4_K:
    case DType::kQ5_K: {
      // Eight scales and eight minima of 6 bits each. Those of the last four runs are cut in two.
      const int run = i / 32;
      const auto six_bits = [&](int which) {
        const int first = header(4 + 4 * which + run % 4);
        return static_cast<float>(
            run < 4 ? first & 63 : ((header(8 + run) >> 4 * which) & 15) | first >> 6 << 4);
      };
      return {f16_to_float(pair(0)) * six_bits(0), -(f16_to_float(pair(2)) * six_bits(1))};
    }
    case DType::kQ6_K:
      return {f16_to_float(pair(16)) * static_cast<float>(static_cast<int8_t>(header(i / 16)))};
    case DType::kQ2_K: {
      const int nibbles = header(i / 16);
      return {f16_to_float(pair(16)) * static_cast<float>(nibbles & 15),
              -(f16_to_float(pair(18)) * static_cast<float>(nibbles >> 4))};
    }
    case DType::kMXFP4: {
      // 2^(exponent - 128), of which the first two are subnormal.
      const uint32_t exponent = header(0);
      return {std::bit_cast<float>(exponent < 2 ? 0x200000u << exponent : (exponent - 1) << 23)};
    }
    default:
      return {f16_to_float(pair(0))};
  }
}

// 0, 1, 2, 3, 4, 6, 8 and 12, and then their negatives. As in GGUF, zero has no sign.
constexpr int doubled_e2m1(int code) {
  const auto magnitude = static_cast<int>((0xc8643210u >> 4 * (code & 7)) & 15);
  return code & 8 ? -magnitude : magnitude;
}

constexpr float dequantize(DType type, uint8_t code, CodeScale scale) {
  if (type == DType::kMXFP4) return static_cast<float>(doubled_e2m1(code)) * scale.scale;
  if (type == DType::kFP8) return e4m3_to_float(code) * scale.scale;
  return static_cast<float>(code - zero_code(type)) * scale.scale + scale.offset;
}

// Value `column` of a row of blocks.
constexpr float blocked_value(DType type, const uint8_t* row, int64_t column) {
  const BlockFormat format = format_of(type);
  const uint8_t* const block = row + column / format.values * format.bytes();
  const auto i = static_cast<int>(column % format.values);
  if (type == DType::kIQ2_XXS) return lattice::value_at([&](int byte) { return block[byte]; }, i);
  const auto header = [&](int byte) { return block[header_offset(type, byte)]; };
  return dequantize(type, code_at(type, block, i), scale_at(type, header, i));
}

}  // namespace lockstep
