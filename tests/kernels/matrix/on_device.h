#pragma once

#include <vector>

#include "kernels/backend.h"
#include "tests/kernels/matrix/matrix.h"
#include "tests/support/results.h"

// Test data in a backend's memory. Each has an allocation of its own that ends with its last
// element, so that a sanitizer sees any overrun.

namespace lockstep {

template <class T>
class DeviceArray {
 public:
  DeviceArray(Backend& backend, const std::vector<T>& values)
      : backend_(backend), size_(values.size()), memory_(must(backend.allocate(bytes()))) {
    write(values);
  }

  T* data() const { return reinterpret_cast<T*>(memory_.get()); }

  void write(const std::vector<T>& values) {
    LS_CHECK(values.size() == size_);
    backend_.copy(data(), values.data(), bytes());
    must(backend_.finish());
  }

  std::vector<T> read() const {
    std::vector<T> values(size_);
    backend_.copy(values.data(), data(), bytes());
    must(backend_.finish());
    return values;
  }

 private:
  int64_t bytes() const { return static_cast<int64_t>(size_ * sizeof(T)); }

  Backend& backend_;
  size_t size_;
  Buffer memory_;
};

// Elements of NaN before the first row, and between rows.
struct Padding {
  int lead = 0;
  int gap = 0;
};

inline constexpr Padding kDense{};
inline constexpr Padding kStrided{8, 24};  // keeps 16-byte alignment
inline constexpr Padding kMisaligned{3, 5};

class DeviceMatrix {
 public:
  DeviceMatrix(Backend& backend, const Matrix& values, DType type, Padding padding = kDense);

  const Tensor& tensor() const { return tensor_; }

  // Waits for the queue, and fails the test if the padding was written.
  Matrix read() const;

 private:
  int lead_;
  DeviceArray<uint8_t> bytes_;
  Tensor tensor_;
};

}  // namespace lockstep
