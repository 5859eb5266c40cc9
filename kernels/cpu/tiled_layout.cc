#include "kernels/cpu/tiled_layout.h"

#include <algorithm>

namespace lockstep::cpu {
namespace {

// `lines` is the row's byte of the run's first line.
template <LinePlane kPlane>
void store_plane(const uint8_t* codes, int lower_bits, uint8_t* lines) {
  for (int line = 0; line < kPlane.lines; ++line) {
    int byte = 0;
#pragma GCC unroll 8
    for (int i = 0; i * kPlane.bits < 8; ++i) {
      byte |= ((codes[line + i * kPlane.lines] >> lower_bits) & kPlane.mask()) << i * kPlane.bits;
    }
    lines[kPlane.start + line * kTileRows] = static_cast<uint8_t>(byte);
  }
}

// Flattened, or every weight of a model would pay for code_at()'s switch.
template <DType kType>
[[gnu::flatten]] void store_block(const uint8_t* block, int row, uint8_t* tile) {
  constexpr TiledLayout kLayout(kType);
  constexpr bool kWhole = kType == DType::kIQ2_XXS;
  for (int byte = 0; byte < kLayout.header_bytes; ++byte) {
    tile[kLayout.header_offset(row, byte)] = block[kWhole ? byte : header_offset(kType, byte)];
  }
  if constexpr (kWhole) return;
  for (int run = 0; run < kLayout.runs(); ++run) {
    uint8_t codes[kLayout.run_columns];
    for (int i = 0; i < kLayout.run_columns; ++i) {
      codes[i] = code_at(kType, block, run * kLayout.run_columns + i) ^ kLayout.flipped_bits;
    }
    store_plane<kLayout.low>(codes, 0, tile + kLayout.run_offset(run) + row);
    store_plane<kLayout.high>(codes, kLayout.low.bits, tile + kLayout.run_offset(run) + row);
  }
}

int load_field(const LinePlane& plane, const uint8_t* lines, int column) {
  return plane.bits == 0 ? 0 : (lines[plane.offset(column)] >> plane.shift(column)) & plane.mask();
}

}  // namespace

void store_tiled_row(const Tensor& weight, int row, const std::byte* blocks) {
  with_blocked_type(weight.dtype, [&]<DType kType>() {
    constexpr TiledLayout kLayout(kType);
    const auto* block = reinterpret_cast<const uint8_t*>(blocks);
    auto* tile = reinterpret_cast<uint8_t*>(tiles_of(weight, row));
    for (int column = 0; column < weight.columns; column += kLayout.format.values) {
      store_block<kType>(block, row % kTileRows, tile);
      block += kLayout.format.bytes();
      tile += kLayout.tile_bytes();
    }
  });
}

void load_tiled_row(const ConstTensor& weight, int row, float* values) {
  const TiledLayout layout(weight.dtype);
  const auto* const tiles = reinterpret_cast<const uint8_t*>(tiles_of(weight, row));
  for (int start = 0; start < weight.columns; start += layout.run_columns) {
    const uint8_t* const tile = tiles + int64_t{start / layout.format.values} * layout.tile_bytes();
    const int first = start % layout.format.values;
    const auto header = [&](int byte) { return tile[layout.header_offset(row % kTileRows, byte)]; };
    const int count = std::min(layout.run_columns, weight.columns - start);
    if (weight.dtype == DType::kIQ2_XXS) {
      for (int i = 0; i < count; ++i) values[start + i] = lattice::value_at(header, first + i);
      continue;
    }
    const CodeScale scale = scale_at(weight.dtype, header, first);
    const uint8_t* const lines =
        tile + layout.run_offset(first / layout.run_columns) + row % kTileRows;
    for (int i = 0; i < count; ++i) {
      const int code = load_field(layout.low, lines, i) | load_field(layout.high, lines, i)
                                                              << layout.low.bits;
      values[start + i] =
          dequantize(weight.dtype, static_cast<uint8_t>(code ^ layout.flipped_bits), scale);
    }
  }
}

}  // namespace lockstep::cpu
