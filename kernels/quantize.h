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
  uint8_t* const codes = block + codes_offset(type);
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
  uint8_t* const header = block + header_offset(type, 0);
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

// The scale is the power of two that puts the largest value between 4 and 8.
constexpr void mxfp4_block(const float* values, uint8_t* block) {
  constexpr int kPairs = format_of(DType::kMXFP4).values / 2;
  const uint32_t largest = std::bit_cast<uint32_t>(span_of(values, 2 * kPairs).magnitude());
  const int exponent = std::max(static_cast<int>(largest >> 23) - 2, 0);
  const float scale = scale_at(DType::kMXFP4, [&](int) { return exponent; }, 0).scale;
  const auto code_of = [&](float value) {
    const float magnitude = value < 0 ? -value : value;
    int code = 0;
    for (int i = 0; i < 7; ++i) {
      code += magnitude > static_cast<float>(doubled_e2m1(i) + doubled_e2m1(i + 1)) / 2 * scale;
    }
    return value < 0 && code > 0 ? code + 8 : code;
  };
  block[0] = static_cast<uint8_t>(exponent);
  for (int i = 0; i < kPairs; ++i) {
    block[1 + i] = static_cast<uint8_t>(code_of(values[i]) | code_of(values[kPairs + i]) << 4);
  }
}

// Dummy experts of 2 bits have hundreds of billions of values, so their blocks are made in parts,
// which a kernel gives to as many threads. Every part measures its runs, and then writes its bytes.
inline constexpr int kBlockParts = 8;

constexpr bool has_parts(DType type) { return format_of(type).code_bits == 2; }

// What each run of a block would like to have.
struct RunNeeds {
  float scales[16];
  float minima[16];  // Q2_K only
};

template <class Values>
constexpr void measure_part(DType type, const Values& values, int part, RunNeeds& needs) {
  if (type == DType::kIQ2_XXS) {
    constexpr float kMeanMagnitude = 19.0f / 8;  // of the lattice's points
    float sum = 0;
    for (int i = 0; i < lattice::kRunValues; ++i) {
      const float value = values[part * lattice::kRunValues + i];
      sum += value < 0 ? -value : value;
    }
    needs.scales[part] = sum / (lattice::kRunValues * kMeanMagnitude);
    return;
  }
  for (int run = 2 * part; run < 2 * part + 2; ++run) {
    float own[16];
    for (int i = 0; i < 16; ++i) own[i] = values[16 * run + i];
    const Span span = span_of(own, 16);
    needs.scales[run] = (span.high - span.low) / 3;
    needs.minima[run] = 0 - span.low;
  }
}

template <class Values>
constexpr void put_q2_k_part(const Values& values, int part, const RunNeeds& needs,
                             uint8_t* block) {
  uint8_t units[4];
  const float scale_unit = put_f16(span_of(needs.scales, 16).high / 15, units);
  const float minimum_unit = put_f16(span_of(needs.minima, 16).high / 15, units + 2);
  const auto scale_of = [&](int run) { return count_steps(needs.scales[run], scale_unit, 0, 15); };
  const auto minimum_of = [&](int run) {
    return count_steps(needs.minima[run], minimum_unit, 0, 15);
  };
  for (int i = 0; i < 4 && part == 0; ++i) block[header_offset(DType::kQ2_K, 16 + i)] = units[i];
  for (int run = 2 * part; run < 2 * part + 2; ++run) {
    block[run] = static_cast<uint8_t>(scale_of(run) | minimum_of(run) << 4);
  }
  uint64_t codes = 0;  // the part's eight bytes
  for (int field = 0; field < 4; ++field) {
    const int first = part / 4 * 128 + field * 32 + part % 4 * 8;
    const float scale = scale_unit * static_cast<float>(scale_of(first / 16));
    const float minimum = minimum_unit * static_cast<float>(minimum_of(first / 16));
    for (int i = 0; i < 8; ++i) {
      const float above = values[first + i] + minimum;
      const uint64_t code =
          (above > 0.5f * scale) + (above > 1.5f * scale) + (above > 2.5f * scale);
      codes |= code << (8 * i + 2 * field);
    }
  }
  for (int i = 0; i < 8; ++i) {
    block[codes_offset(DType::kQ2_K) + 8 * part + i] = static_cast<uint8_t>(codes >> 8 * i);
  }
}

// Keeps a run's mean magnitude, and seven signs in eight. The point is the last that does not
// exceed the wanted levels as a number, so it follows only a group's last few magnitudes.
template <class Values>
constexpr void put_iq2_xxs_part(const Values& values, int run, const RunNeeds& needs,
                                uint8_t* block) {
  uint8_t header[2];
  const float unit = put_f16(span_of(needs.scales, kBlockParts).high / 31, header);
  for (int i = 0; i < 2 && run == 0; ++i) block[i] = header[i];
  const float scale = needs.scales[run];
  uint32_t word = static_cast<uint32_t>(count_steps(scale - unit, 2 * unit, 0, 15)) << 28;
  for (int group = 0; group < lattice::kRunGroups; ++group) {
    int wanted = 0;
    for (int i = 0; i < lattice::kGroupValues; ++i) {
      const float value = values[run * lattice::kRunValues + group * lattice::kGroupValues + i];
      const float magnitude = value < 0 ? -value : value;
      wanted |= ((magnitude > 2 * scale) + (magnitude > 4 * scale)) << 2 * i;
      if (i < 7 && value < 0) word |= 1u << (7 * group + i);
    }
    int index = 0;
    for (int step = lattice::kPoints / 2; step > 0; step /= 2) {
      if (lattice::point(index + step) <= wanted) index += step;
    }
    block[lattice::indices_at(run) + group] = static_cast<uint8_t>(index);
  }
  for (int i = 0; i < 4; ++i)
    block[lattice::word_at(run) + i] = static_cast<uint8_t>(word >> 8 * i);
}

template <class Values>
constexpr void put_part(DType type, const Values& values, int part, const RunNeeds& needs,
                        uint8_t* block) {
  type == DType::kQ2_K ? put_q2_k_part(values, part, needs, block)
                       : put_iq2_xxs_part(values, part, needs, block);
}

constexpr void block_in_parts(DType type, const float* values, uint8_t* block) {
  RunNeeds needs{};
  for (int part = 0; part < kBlockParts; ++part) measure_part(type, values, part, needs);
  for (int part = 0; part < kBlockParts; ++part) put_part(type, values, part, needs, block);
}

}  // namespace quantizer

// Writes the format_of(type).bytes() of one block, as checkpoints store it, from its
// format_of(type).values finite values. A row that ends inside a block is padded with zeros.
constexpr void quantize_block(DType type, const float* values, uint8_t* block) {
  if (type == DType::kFP8) return quantizer::fp8_block(values, block);
  if (type == DType::kQ8_0) return quantizer::q8_0_block(values, block);
  if (type == DType::kMXFP4) return quantizer::mxfp4_block(values, block);
  if (quantizer::has_parts(type)) return quantizer::block_in_parts(type, values, block);
  quantizer::narrow_block(type, values, block);
}

}  // namespace lockstep
