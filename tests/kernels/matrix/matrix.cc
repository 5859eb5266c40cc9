#include "tests/kernels/matrix/matrix.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "kernels/random.h"
#include "tests/kernels/matrix/parallel.h"

namespace lockstep {

Matrix::Matrix(int rows, int columns)
    : rows(rows), columns(columns), values(static_cast<size_t>(rows) * columns, NAN) {}

Matrix Matrix::slice_rows(Range range) const {
  Matrix part(static_cast<int>(range.size()), columns);
  std::copy((*this)[range.begin], (*this)[range.end], part[0]);
  return part;
}

Matrix Matrix::slice_columns(Range range) const {
  Matrix part(rows, static_cast<int>(range.size()));
  for (int r = 0; r < rows; ++r) std::copy_n((*this)[r] + range.begin, part.columns, part[r]);
  return part;
}

Matrix random_matrix(int rows, int columns, DType type, uint64_t seed, float spread, float centre) {
  Matrix matrix(rows, columns);
  const uint64_t key = random_bits(seed, 0);
  in_parallel(std::ssize(matrix.values), 1, [&](Range part) {
    for (int64_t i = part.begin; i < part.end; ++i) {
      matrix.values[i] = rounded(type, dummy_value(key, i, centre, spread));
    }
  });
  return matrix;
}

Matrix side_by_side(const Matrix& left, const Matrix& right) {
  Matrix both(left.rows, left.columns + right.columns);
  for (int r = 0; r < both.rows; ++r) {
    std::copy_n(right[r], right.columns, std::copy_n(left[r], left.columns, both[r]));
  }
  return both;
}

float rounded(DType type, float value) {
  if (type == DType::kF32) return value;
  if (type == DType::kBF16) return bf16_to_float(float_to_bf16(value));
  uint16_t narrow = 0;
  convert(DType::kF32, &value, type, &narrow, 1);
  convert(type, &narrow, DType::kF32, &value, 1);
  return value;
}

testing::AssertionResult same_bits(const Matrix& got, const Matrix& expected) {
  if (got.rows != expected.rows || got.columns != expected.columns) {
    return testing::AssertionFailure() << "the shapes differ";
  }
  const auto same = [](float a, float b) {
    return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b) || (a != a && b != b);
  };
  const auto [a, b] = std::ranges::mismatch(got.values, expected.values, same);
  if (a == got.values.end()) return testing::AssertionSuccess();
  const int64_t index = a - got.values.begin();
  return testing::AssertionFailure()
         << fmt::format("[{}, {}] is {}, not {}", index / got.columns, index % got.columns, *a, *b);
}

void Comparison::miss(int row, int column, float got, double expected, double tolerance) {
  if (misses_++ > 0) return;
  first_miss_ =
      fmt::format("[{}, {}] is {}, not {} ± {:.3}", row, column, got, expected, tolerance);
}

testing::AssertionResult Comparison::result() const {
  if (compared_ > 0 && misses_ == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << misses_ << " of " << compared_ << " are off; " << first_miss_;
}

Matrix at_every_token_count(const std::function<Matrix(Range)>& run) {
  Matrix all = run({0, kMostTokens});
  for (const int tokens : {1, 2, 7, 8, 9, 16, 17, 31, 32, 33, 48, 64, 65, 100, 129}) {
    const int first = tokens * 37 % (kMostTokens - tokens);
    const Range rows{first, first + tokens};
    EXPECT_TRUE(same_bits(run(rows), all.slice_rows(rows))) << "with " << tokens << " tokens";
  }
  return all;
}

}  // namespace lockstep
