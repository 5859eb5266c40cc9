#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/tensor.h"

namespace lockstep {

// Rows of device memory, addressed as if they lay end to end.
struct Strided {
  std::byte* data = nullptr;
  int64_t bytes = 0;  // of all rows
  int64_t width = 0;  // bytes in a row
  int64_t pitch = 0;  // bytes from one row to the next

  static Strided flat(std::byte* data, int64_t bytes) { return {data, bytes, bytes, bytes}; }

  static Strided of(Tensor x) {
    const int64_t width = int64_t{x.columns} * size_of(x.dtype);
    if (x.rows <= 1 || x.stride == x.columns) return flat(x.data, x.rows * width);
    return {x.data, x.rows * width, width, x.stride * size_of(x.dtype)};
  }

  constexpr bool is_flat() const { return width == bytes; }

  constexpr std::byte* at(int64_t offset) const {
    return data + (is_flat() ? offset : offset / width * pitch + offset % width);
  }

  // The part of [begin, begin + size) that exists, which may be empty.
  constexpr Range part(int64_t begin, int64_t size) const {
    return {begin < bytes ? begin : bytes, begin + size < bytes ? begin + size : bytes};
  }
};

}  // namespace lockstep
