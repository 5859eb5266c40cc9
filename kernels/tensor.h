#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/check.h"
#include "base/dtype.h"
#include "base/range.h"

namespace lockstep {

// A view of a row-major matrix in a backend's memory. It owns nothing. A weight of a blocked type
// is in the backend's own layout, and can be cut only between rows of BackendTraits::block_tile.
template <class Byte>
struct BasicTensor {
  Byte* data = nullptr;
  DType dtype = DType::kF32;
  int rows = 0;
  int columns = 0;
  int64_t stride = 0;  // elements from one row to the next

  constexpr explicit operator bool() const { return data != nullptr; }

  // A tensor converts to a read-only view of itself.
  template <std::same_as<const Byte> ConstByte>
  constexpr operator BasicTensor<ConstByte>() const {
    return {data, dtype, rows, columns, stride};
  }

  // constexpr lets kernels call it.
  template <class T>
  constexpr auto* row(int64_t index) const {
    constexpr bool kConst = std::is_const_v<Byte>;
    std::conditional_t<kConst, const void, void>* const start = data;
    return static_cast<std::conditional_t<kConst, const T, T>*>(start) + index * stride;
  }

  constexpr int64_t row_bytes() const { return bytes_of(dtype, stride); }

  BasicTensor slice_rows(Range range) const {
    LS_CHECK(0 <= range.begin && range.begin <= range.end && range.end <= rows);
    return {data + range.begin * row_bytes(), dtype, static_cast<int>(range.size()), columns,
            stride};
  }

  BasicTensor slice_columns(Range range) const {
    LS_CHECK(0 <= range.begin && range.begin <= range.end && range.end <= columns);
    LS_CHECK(!is_blocked(dtype));
    return {data + range.begin * size_of(dtype), dtype, rows, static_cast<int>(range.size()),
            stride};
  }

  BasicTensor first_rows(int count) const { return slice_rows({0, count}); }
};

using Tensor = BasicTensor<std::byte>;
using ConstTensor = BasicTensor<const std::byte>;

}  // namespace lockstep
