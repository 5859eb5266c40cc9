#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>

#include "base/blocks.h"
#include "kernels/tensor.h"

// How the CPU holds a blocked weight: the same bits as the checkpoint's, moved so that a vector has
// one row in each lane. No sum then crosses lanes, and one instruction scales many rows.
//
// A matrix is [rows / 16][blocks] tiles, each one block of 16 rows. A tile has the headers, two
// bytes of each row at a time, and then the codes of each run of columns that share a scale. Codes
// are in lines, which have one byte of each row. IQ2_XXS has no code for each column, so its whole
// block is held as if it were a header.

namespace lockstep::cpu {

inline constexpr int kTileRows = 16;

// `bits` of each code of a run. Its columns go down the lines, and then down their next bits.
struct LinePlane {
  int bits = 0;
  int lines = 0;
  int start = 0;  // in the run

  constexpr int end() const { return start + lines * kTileRows; }
  constexpr int offset(int column) const { return start + column % lines * kTileRows; }
  constexpr int shift(int column) const { return column / lines * bits; }
  constexpr int mask() const { return (1 << bits) - 1; }
};

struct TiledLayout {
  BlockFormat format;
  int header_bytes;
  int run_columns;
  // Codes of under 8 bits have their low 4 bits in one plane and the rest in another.
  LinePlane low, high;
  // Q8_0's codes stay in two's complement, which the processor can widen as it loads.
  int flipped_bits;

  constexpr explicit TiledLayout(DType type)
      : format(format_of(type)),
        header_bytes(type == DType::kIQ2_XXS ? format.bytes() : format.header_bytes),
        run_columns(type == DType::kFP8                            ? format.values
                    : type == DType::kQ6_K || type == DType::kQ2_K ? 16
                                                                   : 32),
        low(plane(format.code_bits == 8 ? 8 : std::min(format.code_bits, 4), 0)),
        high(plane(format.code_bits - low.bits, low.end())),
        flipped_bits(type == DType::kQ8_0 ? 0x80 : 0) {}

  constexpr int tile_bytes() const { return kTileRows * format.bytes(); }
  constexpr int runs() const { return format.values / run_columns; }  // of a tile
  constexpr int run_offset(int run) const { return kTileRows * header_bytes + run * high.end(); }

  constexpr int header_offset(int row, int byte) const {
    return header_bytes == 1 ? row : (byte / 2 * kTileRows + row) * 2 + byte % 2;
  }

 private:
  constexpr LinePlane plane(int bits, int start) const {
    return {bits, run_columns * bits / 8, start};
  }
};

// The first of the tiles that hold a row.
template <class Byte>
Byte* tiles_of(const BasicTensor<Byte>& weight, int64_t row) {
  return weight.data + row / kTileRows * kTileRows * weight.row_bytes();
}

// Calls work.template operator()<type>(), so that the layout is known to the compiler.
template <int kIndex = 0, class Work>
void with_blocked_type(DType type, const Work& work) {
  if constexpr (kIndex == std::size(kBlockedTypes)) {
    LS_CHECK(is_blocked(type));
  } else if (type == kBlockedTypes[kIndex]) {
    work.template operator()<kBlockedTypes[kIndex]>();
  } else {
    with_blocked_type<kIndex + 1>(type, work);
  }
}

// Writes a row from its blocks as checkpoints store them.
void store_tiled_row(const Tensor& weight, int row, const std::byte* blocks);

// Reads the blocked_value() of each column of a row.
void load_tiled_row(const ConstTensor& weight, int row, float* values);

}  // namespace lockstep::cpu
