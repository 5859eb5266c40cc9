#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "kernels/tensor.h"

// Cutting tensors into pieces that fit a buffer.

namespace lockstep::ucx {

inline int64_t row_bytes(ConstTensor x) { return int64_t{x.columns} * size_of(x.dtype); }
inline int64_t packed_bytes(ConstTensor x) { return x.rows * row_bytes(x); }
inline bool is_packed(ConstTensor x) { return x.rows == 1 || x.stride == x.columns; }

// From the first element to the last, with the gaps between rows. `x` has rows.
inline int64_t spanned_bytes(ConstTensor x) {
  return (x.rows - 1) * x.stride * size_of(x.dtype) + row_bytes(x);
}

// A tensor of the same shape at `data`, with no gaps between rows.
inline Tensor packed_like(ConstTensor x, std::byte* data) {
  return {data, x.dtype, x.rows, x.columns, x.columns};
}

// Both are in host memory.
inline void copy_rows(Tensor target, ConstTensor source) {
  for (int row = 0; row < source.rows && source.columns > 0; ++row) {
    std::memcpy(target.slice_rows({row, row + 1}).data, source.slice_rows({row, row + 1}).data,
                row_bytes(source));
  }
}

// Calls visit(tile, its columns in x) for tiles of at most `capacity` packed bytes. They depend
// on the shape alone, so ranks cut alike whatever their strides.
template <class Visit>
void each_tile(Tensor x, int64_t capacity, const Visit& visit) {
  if (packed_bytes(x) == 0) return;
  const int64_t width = std::min<int64_t>(x.columns, capacity / size_of(x.dtype));
  const int64_t height = std::max<int64_t>(capacity / row_bytes(x), 1);
  for (int64_t row = 0; row < x.rows; row += height) {
    const Tensor band = x.slice_rows({row, std::min<int64_t>(row + height, x.rows)});
    for (int64_t column = 0; column < x.columns; column += width) {
      const Range columns{column, std::min<int64_t>(column + width, x.columns)};
      visit(band.slice_columns(columns), columns);
    }
  }
}

// The part of each range that lies in `window`, counted from the window's start.
inline std::vector<Range> clipped(std::span<const Range> ranges, Range window) {
  const auto clip = [&](int64_t at) {
    return std::clamp(at, window.begin, window.end) - window.begin;
  };
  std::vector<Range> parts;
  for (const Range range : ranges) parts.push_back({clip(range.begin), clip(range.end)});
  return parts;
}

}  // namespace lockstep::ucx
