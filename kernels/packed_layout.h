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
// under 8 bits share words: their low 4 bits form one plane and the rest another. The headers come
// last.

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
    low = {format.code_bits == 8 ? 8 : 4, 0};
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

// The unit that holds an element.
template <class Byte>
constexpr Byte* unit_at(const BasicTensor<Byte>& weight, int row, int column) {
  return weight.data + row / kUnitRows * kUnitRows * weight.row_bytes() +
         column / kUnitColumns * PackedLayout(weight.dtype).unit_bytes();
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
        bits |= ((code >> lower_bits) & ((1 << plane.bits) - 1))
                << (i % 4 * 8 + plane.shift_of(step));
      }
      *static_cast<uint32_t*>(static_cast<void*>(unit + plane.offset(lane, word))) = bits;
    }
  };
  pack_plane(layout.low, 0);
  pack_plane(layout.high, layout.low.bits);
  for (int byte = t; byte < layout.header_bytes; byte += 4) {
    const int column = first_column + byte / format.header_bytes * format.values;
    unit[layout.header_offset(row % kUnitRows, byte)] = static_cast<std::byte>(
        column < weight.columns ? block_at(column)[header_offset(type) + byte % format.header_bytes]
                                : 0);
  }
}

// One element, slowly.
constexpr float packed_value(const ConstTensor& weight, int row, int column) {
  const BlockFormat format = format_of(weight.dtype);
  const PackedLayout layout(weight.dtype);
  const std::byte* const unit = unit_at(weight, row, column);
  const int at = column % kUnitColumns;
  const auto field = [&](const CodePlane& plane) {
    if (plane.bits == 0) return 0;
    const int word = plane.offset(row % kUnitRows * 4 + at % 8 / 2, plane.word_of(at / 16));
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
