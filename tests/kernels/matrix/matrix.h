#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

#include "base/dtype.h"
#include "base/range.h"

namespace lockstep {

// Values on the host. A new one is all NaN.
struct Matrix {
  Matrix(int rows, int columns);

  float* operator[](int64_t row) { return values.data() + row * columns; }
  const float* operator[](int64_t row) const { return values.data() + row * columns; }

  Matrix slice_rows(Range range) const;
  Matrix slice_columns(Range range) const;

  int rows;
  int columns;
  std::vector<float> values;
};

// Uniform in centre ± spread, and exact in `type`.
Matrix random_matrix(int rows, int columns, DType type, uint64_t seed, float spread = 1,
                     float centre = 0);

Matrix side_by_side(const Matrix& left, const Matrix& right);

float rounded(DType type, float value);

// The largest relative error of one rounding to `type`.
constexpr double roundoff(DType type) {
  return type == DType::kF32 ? 0x1p-24 : type == DType::kF16 ? 0x1p-11 : 0x1p-8;
}

// Any NaN equals any other.
testing::AssertionResult same_bits(const Matrix& got, const Matrix& expected);

// Compares many values with their references, and reports the first miss and the count.
class Comparison {
 public:
  void add(int row, int column, float got, double expected, double tolerance) {
    ++compared_;
    if (!(std::abs(got - expected) <= tolerance)) miss(row, column, got, expected, tolerance);
  }

  testing::AssertionResult result() const;

 private:
  void miss(int row, int column, float got, double expected, double tolerance);

  int64_t compared_ = 0;
  int64_t misses_ = 0;
  std::string first_miss_;
};

inline constexpr int kMostTokens = 300;

// `run` computes the output of a range of kMostTokens input rows. Returns that of them all, and
// expects the same bits from ranges of many other sizes and places.
Matrix at_every_token_count(const std::function<Matrix(Range)>& run);

}  // namespace lockstep
