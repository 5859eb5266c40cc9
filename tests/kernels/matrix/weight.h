#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "tests/kernels/matrix/on_device.h"

namespace lockstep {

// A weight of any type on the host, as a checkpoint stores it.
struct HostWeight {
  HostWeight(DType type, int rows, int columns);
  // Rounds by quantize_block(), if the type is blocked.
  HostWeight(DType type, const Matrix& values);

  int64_t row_bytes() const { return bytes_of(type, columns); }
  uint8_t* operator[](int64_t row) { return bytes.data() + row * row_bytes(); }
  const uint8_t* operator[](int64_t row) const { return bytes.data() + row * row_bytes(); }

  // Each is rounded to `held`.
  Matrix values(DType held = DType::kF32) const;

  DType type;
  int rows;
  int columns;
  std::vector<uint8_t> bytes;
};

enum class Scales { kAlike, kAnyFinite };

// Blocks get random bits wherever they stay finite, so every field of a format is exercised.
HostWeight random_weight(DType type, int rows, int columns, uint64_t seed,
                         Scales scales = Scales::kAlike);

// A weight in the backend's layout, in memory that started as NaN.
class DeviceWeight {
 public:
  // Blocks are stored in pieces of many sizes, the last piece first.
  DeviceWeight(Backend& backend, const HostWeight& weight);

  const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
  DeviceArray<uint8_t> bytes_;
};

// Compares every `step`-th diagonal of `got` with x * weights^T in float64. allowed(t, o, sum,
// error) bounds an element's difference, given its exact sum and the error of accumulating it.
testing::AssertionResult matches_sums(
    const Matrix& x, const Matrix& weights, const Matrix& got, int step,
    const std::function<double(int, int, double, double)>& allowed);

// Holds `got` to x * weight^T in float64, by the backend's rule in docs/numerics.md. Of a large
// product it compares diagonals that cross every row and column.
testing::AssertionResult matches_product(const Backend& backend, const Matrix& x,
                                         const HostWeight& weight, const Matrix& got, DType out,
                                         MatmulRole role);

// Whether the backend rounds each token to e4m3 to multiply it by this type.
bool rounds_tokens(const Backend& backend, DType weight);

}  // namespace lockstep
