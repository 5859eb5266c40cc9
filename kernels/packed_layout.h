#pragma once

#include <algorithm>
#include <cstdint>

#include "base/blocks.h"
#include "kernels/tensor.h"

// How a GPU holds a blocked weight: the same bits as the checkpoint's, moved so that each lane of a
// warp loads its share of the tensor-core operands with a few 16-byte loads.
//
// A unit is 8 rows by 256 columns, and a matrix is [rows / 8][columns / 256] units, with columns
// past its end standing for zeros. Lane 4 * row + t holds, for each of the unit's 16 steps of 16
// columns, the codes of columns 2t, 2t + 1, 2t + 8 and 2t + 9, one in each byte of a word. Codes of
// under 8 bits share words: their low 4 bits form one plane and the rest another, which is all that
// 2-bit codes have. The headers come last. MXFP4 and IQ2_XXS order their planes as is said below.

namespace lockstep {

inline constexpr int kUnitRows = 8;
inline constexpr int kUnitColumns = 256;
inline constexpr int kUnitSteps = 16;

// `bits` of each code. A lane's word w holds the steps from w * 8 / bits, the first one lowest.
struct CodePlane {
  int bits = 0;
  int start = 0;  // in the unit

  constexpr int words() const { return kUnitSteps * bits / 8; }  // of each lane
  constexpr int end() const { return start + words() * 4 * 32; }
  constexpr int word_of(int step) const { return step * bits / 8; }
  constexpr int shift_of(int step) const { return step * bits % 8; }

  // Up to four words of a lane lie together, and then come the next lane's. With 8 bits, a row's
  // lanes are in the order of wgmma's 64-byte swizzle, so that it can read FP8 where it lands.
  constexpr int offset(int lane, int word) const {
    const int place = bits == 8 ? lane ^ lane / 8 : lane;
    return start + (word / 4 * 32 + place) * std::min(words(), 4) * 4 + word % 4 * 4;
  }
};

struct PackedLayout {
  CodePlane low, high;
  int header_bytes = 0;  // of a row: the headers of its blocks, one after another

  constexpr explicit PackedLayout(DType type) {
    const BlockFormat format = format_of(type);
    low = {format.code_bits / 4 * 4, 0};
    high = {format.code_bits - low.bits, low.end()};
    header_bytes = kUnitColumns / format.values * format.header_bytes;
  }

  constexpr int unit_bytes() const { return high.end() + kUnitRows * header_bytes; }

  // Up to 16 bytes of a row lie together, and then come the next row's.
  constexpr int header_offset(int row, int byte) const {
    const int first = byte / 16 * 16;
    return high.end() + first * kUnitRows + row * std::min(header_bytes - first, 16) + byte % 16;
  }
};

// Which of a step's columns is in byte `byte` of a lane's word.
constexpr int column_of_byte(int lane, int byte) { return lane % 4 * 2 + byte % 2 + byte / 2 * 8; }

// A word of MXFP4 has a pair of codes for each of its four operands, one in each half. This gives
// pair `which` as two bf16 numbers, 2^-126 times what the codes say. The last pair has the bits
// that the others leave.
constexpr uint32_t widen_e2m1_pair(uint32_t word, int which) {
  if (which < 3) return (word << 3 * which) & 0x81c081c0u;
  return ((word << 1) & 0x80008000u) | ((word >> 5) & 0x01000100u) | ((word >> 4) & 0x00c000c0u);
}

// The inverse, for the code in the low half.
constexpr uint32_t place_e2m1(uint32_t code, int which) {
  if (which < 3) return ((code & 8) << 12 | (code & 7) << 6) >> 3 * which;
  return (code & 12) << 11 | (code & 3) << 10;
}

// IQ2_XXS's plane is four lines, with 16 bytes of each row. Two have the index of each group of
// eight columns. Two have a word of signs for each lane and 16 groups, the first group highest: the
// low half for the lane's even column, and the high half for its odd one. Column 7 has no stored
// sign, so that half has the multiples of the four runs, the first lowest.
constexpr int lattice_indices_offset(int lane, int half) { return half * 128 + lane * 4; }
constexpr int lattice_signs_offset(int lane, int half) { return 256 + half * 128 + lane * 4; }

// The shared memory in which a kernel looks up IQ2_XXS's points.
constexpr int point_table_bytes(DType type) {
  return type == DType::kIQ2_XXS ? lattice::kPoints * 64 : 0;
}

// The unit that holds an element.
template <class Byte>
constexpr Byte* unit_at(const BasicTensor<Byte>& weight, int row, int column) {
  return weight.data + row / kUnitRows * kUnitRows * weight.row_bytes() +
         column / kUnitColumns * PackedLayout(weight.dtype).unit_bytes();
}

constexpr void put_word(std::byte* place, uint32_t word) {
  *static_cast<uint32_t*>(static_cast<void*>(place)) = word;
}

// A row of IQ2_XXS is whole blocks, and each is a row of a unit.
constexpr void pack_lattice_lane(std::byte* unit, int lane, const uint8_t* block) {
  const int t = lane % 4;
  for (int half = 0; half < 2; ++half) {
    uint32_t indices = 0, signs = 0;
    for (int i = 0; i < 4; ++i) {
      indices |= uint32_t{block[lattice::indices_at(4 * half + t) + i]} << 8 * i;
      const uint32_t word = lattice::word_of([&](int byte) { return block[byte]; }, 4 * half + i);
      if (t == 3) signs |= static_cast<uint32_t>(lattice::multiple_of(word)) << (16 + 4 * i);
      for (int group = 0; group < lattice::kRunGroups; ++group) {
        const uint32_t own = word >> (7 * group + 2 * t);
        signs |= ((own & 1) | (t < 3 ? (own & 2) << 15 : 0)) << (15 - 4 * i - group);
      }
    }
    put_word(unit + lattice_indices_offset(lane, half), indices);
    put_word(unit + lattice_signs_offset(lane, half), signs);
  }
}

// Writes what lane 4 * (row % 8) + t holds of the unit at `first_column`, from the row's blocks.
inline constexpr void pack_lane(const Tensor& weight, int row, int first_column, int t,
                                const uint8_t* blocks) {
  const DType type = weight.dtype;
  const BlockFormat format = format_of(type);
  const PackedLayout layout(type);
  const int lane = row % kUnitRows * 4 + t;
  std::byte* const unit = unit_at(weight, row, first_column);
  const auto block_at = [&](int column) {
    return blocks + column / format.values * format.bytes();
  };
  const auto pack_plane = [&](const CodePlane& plane, int lower_bits) {
    for (int word = 0; word < plane.words(); ++word) {
      uint32_t bits = 0;
      for (int i = 0; i < 32 / plane.bits; ++i) {
        const int step = word * 8 / plane.bits + i / 4;
        const int column = first_column + step * 16 + column_of_byte(lane, i % 4);
        const uint32_t code = column < weight.columns
                                  ? code_at(type, block_at(column), column % format.values)
                                  : zero_code(type);
        bits |= type == DType::kMXFP4 ? place_e2m1(code, i / 2) << i % 2 * 16
                                      : ((code >> lower_bits) & ((1 << plane.bits) - 1))
                                            << (i % 4 * 8 + plane.shift_of(step));
      }
      put_word(unit + plane.offset(lane, word), bits);
    }
  };
  if (type == DType::kIQ2_XXS) {
    pack_lattice_lane(unit, lane, block_at(first_column));
  } else {
    pack_plane(layout.low, 0);
    pack_plane(layout.high, layout.low.bits);
  }
  for (int byte = t; byte < layout.header_bytes; byte += 4) {
    const int column = first_column + byte / format.header_bytes * format.values;
    unit[layout.header_offset(row % kUnitRows, byte)] = static_cast<std::byte>(
        column < weight.columns ? block_at(column)[header_offset(type, byte % format.header_bytes)]
                                : 0);
  }
}

// The two bytes from `at`.
constexpr uint16_t half_word(const std::byte* at) {
  return static_cast<uint16_t>(static_cast<int>(at[0]) | static_cast<int>(at[1]) << 8);
}

constexpr float packed_lattice_value(const std::byte* unit, int row, int column) {
  const int half = column / 128, group = column % 128 / 8, own = column % 8;
  const std::byte* const signs = unit + lattice_signs_offset(4 * row, half);
  int negatives = 0;
  for (int i = 0; i < 7; ++i) {
    if (i == own || own == 7) negatives ^= half_word(signs + 2 * i);
  }
  const auto index = static_cast<int>(unit[lattice_indices_offset(4 * row, half) + group]);
  return lattice::value_of(half_word(unit + PackedLayout(DType::kIQ2_XXS).header_offset(row, 0)),
                           (half_word(signs + 14) >> group / 4 * 4) & 15,
                           lattice::level_of(lattice::point(index), own),
                           (negatives >> (15 - group)) & 1);
}

// One element, slowly.
constexpr float packed_value(const ConstTensor& weight, int row, int column) {
  const BlockFormat format = format_of(weight.dtype);
  const PackedLayout layout(weight.dtype);
  const std::byte* const unit = unit_at(weight, row, column);
  const int at = column % kUnitColumns;
  if (weight.dtype == DType::kIQ2_XXS) return packed_lattice_value(unit, row % kUnitRows, at);
  const auto field = [&](const CodePlane& plane) {
    if (plane.bits == 0) return 0;
    const int word = plane.offset(row % kUnitRows * 4 + at % 8 / 2, plane.word_of(at / 16));
    if (weight.dtype == DType::kMXFP4) {
      const uint32_t bits = widen_e2m1_pair(half_word(unit + word + at % 2 * 2), at / 8 % 4);
      return static_cast<int>(((bits >> 12) & 8) | ((bits >> 6) & 7));
    }
    const int byte = static_cast<int>(unit[word + at % 2 + at / 8 % 2 * 2]);
    return (byte >> plane.shift_of(at / 16)) & ((1 << plane.bits) - 1);
  };
  const auto header = [&](int byte) {
    return static_cast<uint8_t>(unit[layout.header_offset(
        row % kUnitRows, at / format.values * format.header_bytes + byte)]);
  };
  const auto code = static_cast<uint8_t>(field(layout.low) | field(layout.high) << layout.low.bits);
  return dequantize(weight.dtype, code, scale_at(weight.dtype, header, at % format.values));
}

}  // namespace lockstep
