#pragma once

#include <cstdint>
#include <vector>

#include "base/error.h"
#include "kernels/backend.h"

namespace lockstep {

// Owns allocations that live and die together, and counts them.
class Arena {
 public:
  enum class Place { kDevice, kHost };

  explicit Arena(Backend& backend, Place place = Place::kDevice)
      : backend_(backend), place_(place) {}

  template <class T>
  Result<T*> array(int64_t count) {
    LS_ASSIGN(std::byte* const data, take(count * static_cast<int64_t>(sizeof(T))));
    return reinterpret_cast<T*>(data);
  }

  // With no gaps between rows.
  Result<Tensor> dense(DType dtype, int rows, int columns) {
    return strided(dtype, rows, columns, columns);
  }

  // With rows padded, if need be, to start where vector loads can.
  Result<Tensor> aligned(DType dtype, int rows, int columns) {
    return strided(dtype, rows, columns, round_up(columns, 8));
  }

  // Dense, or if blocked, in whole BackendTraits::block_tile.
  Result<Tensor> weight(DType dtype, int rows, int columns);

  int64_t bytes() const { return bytes_; }

 private:
  Result<std::byte*> take(int64_t bytes);
  Result<Tensor> strided(DType dtype, int rows, int columns, int64_t stride);

  Backend& backend_;
  Place place_;
  std::vector<Buffer> buffers_;
  int64_t bytes_ = 0;
};

}  // namespace lockstep
