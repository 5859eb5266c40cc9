#include "tests/kernels/matrix/on_device.h"

#include <algorithm>

#include "tests/kernels/matrix/parallel.h"

namespace lockstep {
namespace {

// A NaN in every type, and not one that arithmetic on finite values makes.
constexpr uint8_t kPoison = 0xff;

std::vector<uint8_t> lay_out(const Matrix& values, DType type, Padding padding) {
  const int64_t stride = values.columns + padding.gap;
  std::vector<uint8_t> bytes((padding.lead + values.rows * stride - padding.gap) * size_of(type),
                             kPoison);
  in_parallel(values.rows, values.columns, [&](Range rows) {
    for (int64_t r = rows.begin; r < rows.end; ++r) {
      convert(DType::kF32, values[r], type, &bytes[(padding.lead + r * stride) * size_of(type)],
              values.columns);
    }
  });
  return bytes;
}

}  // namespace

DeviceMatrix::DeviceMatrix(Backend& backend, const Matrix& values, DType type, Padding padding)
    : lead_(padding.lead * size_of(type)),
      bytes_(backend, lay_out(values, type, padding)),
      tensor_{reinterpret_cast<std::byte*>(bytes_.data()) + lead_, type, values.rows,
              values.columns, values.columns + padding.gap} {}

Matrix DeviceMatrix::read() const {
  const std::vector<uint8_t> bytes = bytes_.read();
  const int64_t size = size_of(tensor_.dtype);
  Matrix values(tensor_.rows, tensor_.columns);
  const auto row_of = [&](int64_t r) { return bytes.data() + lead_ + r * tensor_.stride * size; };
  in_parallel(values.rows, values.columns, [&](Range rows) {
    for (int64_t r = rows.begin; r < rows.end; ++r) {
      convert(tensor_.dtype, row_of(r), DType::kF32, values[r], values.columns);
    }
  });
  const uint8_t* padding = bytes.data();
  int spoiled = 0;
  for (int r = 0; r < values.rows; ++r) {
    spoiled += std::any_of(padding, row_of(r), [](uint8_t byte) { return byte != kPoison; });
    padding = row_of(r) + values.columns * size;
  }
  EXPECT_EQ(spoiled, 0) << "rows had the padding before them written";
  return values;
}

}  // namespace lockstep
