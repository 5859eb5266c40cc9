#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/blocks.h"

// Rounds weights to blocks, with the same bytes on the host and in a kernel. Q8_0 and FP8 are what
// `--quantization` makes. The other types serve dummy weights and tests, so they only span each
// run's range, where a converter would search for the scale with the least error.

namespace lockstep {

inline constexpr int kLargestBlockValues = 256;

namespace quantizer {

// It includes zero.
struct Span {
  float low = 0;
  float high = 0;

  constexpr float magnitude() const { return std::max(high, 0 - low); }
};

constexpr Span span_of(const float* values, int count) {
  Span span;
  for (int i = 0; i < count; ++i) {
    span = {std::min(span.low, values[i]), std::max(span.high, values[i])};
  }
  return span;
}

// Halves round away from zero, and NaN gives `high`.
constexpr int round_within(float value, int low, int high) {
  if (!(value < static_cast<float>(high))) return high;
  if (value <= static_cast<float>(low)) return low;
  const auto whole = static_cast<int>(value);
  const float rest = value - static_cast<float>(whole);
  return whole + (rest >= 0.5f ? 1 : 0) - (rest <= -0.5f ? 1 : 0);
}

constexpr int count_steps(float value, float step, int low, int high) {
  return step == 0 ? 0 : round_within(value / step, low, high);
}

// Returns what the bytes stand for.
constexpr float put_f16(float value, uint8_t* bytes) {
  const uint16_t bits = float_to_f16(value);
  bytes[0] = static_cast<uint8_t>(bits);
  bytes[1] = static_cast<uint8_t>(bits >> 8);
  return f16_to_float(bits);
}

// The inverse of code_at() for codes of under 8 bits, into bytes that start as zeros.
constexpr void put_code(DType type, uint8_t* block, int i, int code) {
  uint8_t* const codes = block + (header_offset(type) > 0 ? 0 : format_of(type).header_bytes);
  const auto low = [&](int byte, int shift) { codes[byte] |= (code & 15) << shift; };
  const auto high = [&](int byte, int shift) { codes[byte] |= code >> 4 << shift; };
  switch (type) {
    case DType::kQ4_0:
      return low(i % 16, i / 16 * 4);
    case DType::kQ4_K:
      return low(i / 64 * 32 + i % 32, i / 32 % 2 * 4);
    case DType::kQ5_K:
      low(32 + i / 64 * 32 + i % 32, i / 32 % 2 * 4);
      return high(i % 32, i / 32);
    case DType::kQ6_K:
      low(i / 128 * 64 + i % 64, i / 64 % 2 * 4);
      return high(128 + i / 128 * 32 + i % 32, i / 32 % 4 * 2);
    default:
      low(4 + i % 16, i / 16 * 4);
      return high(i / 8, i % 8);
  }
}

// A block of zeros has a scale of zero.
constexpr void fp8_block(const float* values, uint8_t* block) {
  constexpr BlockFormat kFormat = format_of(DType::kFP8);
  const float scale = span_of(values, kFormat.values).magnitude() / kLargestE4M3;
  for (int i = 0; i < kFormat.header_bytes; ++i) {
    block[i] = static_cast<uint8_t>(std::bit_cast<uint32_t>(scale) >> 8 * i);
  }
  for (int i = 0; i < kFormat.values; ++i) {
    block[kFormat.header_bytes + i] = scale == 0 ? 0 : float_to_e4m3(values[i] / scale);
  }
}

// GGUF's rule multiplies by the inverse of the scale as it was before rounding.
constexpr void q8_0_block(const float* values, uint8_t* block) {
  constexpr BlockFormat kFormat = format_of(DType::kQ8_0);
  const float scale = span_of(values, kFormat.values).magnitude() / 127;
  const float inverse = scale > 0x1p-128f ? 1 / scale : 0;
  put_f16(scale, block);
  for (int i = 0; i < kFormat.values; ++i) {
    block[kFormat.header_bytes + i] =
        static_cast<uint8_t>(round_within(values[i] * inverse, -127, 127));
  }
}

// Q4_K and Q5_K: each run of 32 has a scale and a minimum, as 6-bit multiples of the block's.
constexpr void six_bit_header(const float* values, float steps, uint8_t* header) {
  constexpr int kRuns = 8;
  float wanted[2][kRuns] = {};
  for (int run = 0; run < kRuns; ++run) {
    const Span span = span_of(values + run * 32, 32);
    wanted[0][run] = (span.high - span.low) / steps;
    wanted[1][run] = -span.low;
  }
  for (int which = 0; which < 2; ++which) {
    const float unit = put_f16(span_of(wanted[which], kRuns).high / 63, header + 2 * which);
    for (int run = 0; run < kRuns; ++run) {
      const int multiple = count_steps(wanted[which][run], unit, 0, 63);
      header[4 + 4 * which + run % 4] |= run < 4 ? multiple : multiple >> 4 << 6;
      if (run >= 4) header[8 + run] |= (multiple & 15) << 4 * which;
    }
  }
}

// Each run of 16 has a scale, as an 8-bit multiple of the block's.
constexpr void q6_k_header(const float* values, uint8_t* header) {
  constexpr int kRuns = 16;
  float wanted[kRuns] = {};
  for (int run = 0; run < kRuns; ++run)
    wanted[run] = span_of(values + run * 16, 16).magnitude() / 31;
  const float unit = put_f16(span_of(wanted, kRuns).high / 127, header + kRuns);
  for (int run = 0; run < kRuns; ++run) {
    header[run] = static_cast<uint8_t>(count_steps(wanted[run], unit, 0, 127));
  }
}

constexpr void narrow_header(DType type, const float* values, uint8_t* header) {
  const auto steps = static_cast<float>((1 << format_of(type).code_bits) - 1 - zero_code(type));
  if (type == DType::kQ4_K || type == DType::kQ5_K) return six_bit_header(values, steps, header);
  if (type == DType::kQ6_K) return q6_k_header(values, header);
  const Span span = span_of(values, format_of(type).values);
  if (type == DType::kQ5_1) {
    put_f16((span.high - span.low) / steps, header);
    put_f16(span.low, header + 2);
  } else {
    put_f16(span.magnitude() / steps, header);
  }
}

// Each value takes the code that is nearest under the header as it is stored.
constexpr void narrow_block(DType type, const float* values, uint8_t* block) {
  constexpr int kShortestRun = 16;
  const BlockFormat format = format_of(type);
  for (int i = 0; i < format.bytes(); ++i) block[i] = 0;
  uint8_t* const header = block + header_offset(type);
  narrow_header(type, values, header);
  const int zero = zero_code(type);
  const int highest = (1 << format.code_bits) - 1 - zero;
  const auto header_byte = [header](int byte) { return header[byte]; };
  for (int start = 0; start < format.values; start += kShortestRun) {
    const CodeScale run = scale_at(type, header_byte, start);
    for (int i = start; i < start + kShortestRun; ++i) {
      put_code(type, block, i,
               zero + count_steps(values[i] - run.offset, run.scale, -zero, highest));
    }
  }
}

}  // namespace quantizer

// Writes the format_of(type).bytes() of one block, as checkpoints store it, from its
// format_of(type).values finite values. A row that ends inside a block is padded with zeros.
constexpr void quantize_block(DType type, const float* values, uint8_t* block) {
  if (type == DType::kFP8) return quantizer::fp8_block(values, block);
  if (type == DType::kQ8_0) return quantizer::q8_0_block(values, block);
  quantizer::narrow_block(type, values, block);
}

}  // namespace lockstep
