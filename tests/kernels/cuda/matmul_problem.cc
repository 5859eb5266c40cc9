#include "tests/kernels/cuda/matmul_problem.h"

#include <cmath>

#include "base/blocks.h"
#include "kernels/cuda/memory.h"
#include "kernels/packed_layout.h"
#include "tests/support/results.h"

namespace lockstep {
namespace {

constexpr TokenId kFirstId = 1000;

void ok(cudaError_t error) { must(checked(error, "in a test")); }

// A blocked tensor must have the layout that checkpoints have.
std::vector<float> read_row(ConstTensor tensor, int row) {
  std::vector<uint8_t> bytes(bytes_of(tensor.dtype, tensor.columns));
  ok(cudaMemcpy(bytes.data(), tensor.data + row * tensor.row_bytes(), bytes.size(),
                cudaMemcpyDefault));
  std::vector<float> values(tensor.columns);
  if (!is_blocked(tensor.dtype)) {
    convert(tensor.dtype, bytes.data(), DType::kF32, values.data(), tensor.columns);
    return values;
  }
  for (int i = 0; i < tensor.columns; ++i) values[i] = blocked_value(tensor.dtype, bytes.data(), i);
  return values;
}

// A token as the kernel multiplies by it, and by how much each value is in doubt.
struct Token {
  std::vector<float> values;
  std::vector<float> doubts;
};

// A value on a tie may go either way, by the last bit of its division.
Token as_multiplied(std::vector<float> values, bool fp8) {
  Token token{values, std::vector<float>(values.size())};
  if (!fp8) return token;
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  const float scale = largest / kLargestE4M3;
  const auto rounded = [&](float value) {
    return e4m3_to_float(float_to_e4m3(value / scale)) * scale;
  };
  for (size_t i = 0; i < values.size(); ++i) {
    token.values[i] = rounded(values[i]);
    token.doubts[i] =
        std::abs(rounded(values[i] * (1 + 0x1p-21f)) - rounded(values[i] * (1 - 0x1p-21f)));
  }
  return token;
}

// The rows, with the gaps between them.
ConstTensor with_gaps(ConstTensor tensor, int first_row, int rows) {
  return {tensor.data + first_row * tensor.row_bytes(), tensor.dtype, rows,
          static_cast<int>(tensor.stride), tensor.stride};
}

}  // namespace

MatmulProblem::MatmulProblem(const Queue& queue, const MatmulCase& c)
    : queue_(queue),
      shape_(c.shape),
      gating_(c.gating),
      differs_(must(allocate_on_device(sizeof(int)))) {
  const int tokens = c.tokens.back();
  const int outputs = shape_.outputs + shape_.paired_outputs;
  x_ = tensor(DType::kBF16, tokens, shape_.groups * shape_.inputs, c.x);
  fill(x_, 1);
  weight_ = weight(shape_.weight, shape_.outputs, 2);
  if (shape_.paired_outputs > 0) paired_ = weight(shape_.paired_weight, shape_.paired_outputs, 3);
  product_ = tensor(shape_.out, tokens, outputs, c.out);
  expected_product_ = tensor(shape_.out, tokens, outputs, c.out);
  ok(cudaStreamSynchronize(queue_.stream));  // kernels read weights early

  const int rows = shape_.outputs / shape_.groups;
  for (int i = 0; i < shape_.groups; ++i) {
    multiply(group_inputs(i), weight_.held.slice_rows({i * rows, (i + 1) * rows}), i * rows);
  }
  if (paired_.held) multiply(x_, paired_.held, shape_.outputs);
  if (shape_.epilogue == Epilogue::kSwiGlu) {
    result_ = tensor(DType::kBF16, tokens, outputs / 2, c.out);
    expected_result_ = tensor(DType::kBF16, tokens, outputs / 2, c.out);
    ok(enqueue(queue_, SwiGlu{expected_product_, expected_result_, gating_}));
  } else if (shape_.epilogue == Epilogue::kNominate) {
    result_ = tensor(DType::kF32, tokens, 2, {2, 4});
    expected_result_ = tensor(DType::kF32, tokens, 2, {2, 4});
    ok(enqueue(queue_, Nominate{expected_product_, kFirstId, expected_result_}));
  }
  ok(cudaStreamSynchronize(queue_.stream));
}

Tensor MatmulProblem::tensor(DType type, int rows, int columns, RowSpacing spacing) {
  Tensor made{nullptr, type, rows, columns,
              round_up(columns + spacing.gap, format_of(type).values)};
  const int64_t lead = bytes_of(type, spacing.lead);
  const int64_t bytes = lead + (rows + 1) * made.row_bytes();
  std::byte* const start = buffers_.emplace_back(must(allocate_on_device(bytes))).get();
  ok(cudaMemsetAsync(start, 0xff, bytes, queue_.stream));
  made.data = start + lead;
  return made;
}

// The size of the values changes along a row, so that neighbouring blocks have unlike scales.
void MatmulProblem::fill(Tensor values, uint64_t key) const {
  const int run = round_up(ceil_div(values.columns, 32), 8);
  for (int first = 0, i = 0; first < values.columns; first += run, ++i) {
    const Tensor part = values.slice_columns({first, std::min(first + run, values.columns)});
    const auto spread = static_cast<float>(1 + (i * 3 + key) % 7) / 8;
    ok(enqueue(queue_, FillDummy{.out = part, .key = key * 1000 + i, .spread = spread}));
  }
}

MatmulProblem::Weight MatmulProblem::weight(DType type, int rows, uint64_t key) {
  const Tensor values = tensor(DType::kBF16, rows, shape_.inputs);
  fill(values, key);
  if (!is_blocked(type)) return {values, values};
  const Tensor stored = tensor(type, rows, shape_.inputs);
  const RowSpacing whole_units{0, round_up(shape_.inputs, kUnitColumns) - shape_.inputs};
  const Tensor held =
      tensor(type, round_up(rows, kUnitRows), shape_.inputs, whole_units).first_rows(rows);
  ok(enqueue(queue_, Quantize{values, stored}));
  ok(enqueue(queue_, StoreBlocks{stored, held}));
  return {stored, held};
}

ConstTensor MatmulProblem::group_inputs(int group) const {
  return x_.slice_columns({group * shape_.inputs, (group + 1) * shape_.inputs});
}

void MatmulProblem::multiply(ConstTensor x, ConstTensor weight, int first_output) {
  const Tensor out = expected_product_.slice_columns({first_output, first_output + weight.rows});
  MatmulTask plain{{.x = x, .weight = weight, .out = out, .role = shape_.role}};
  if (!needs_matrix_kernel(weight.dtype, shape_.role, queue_.gpu)) {
    return ok(enqueue_generic(queue_, plain.product));
  }
  const int64_t bytes = matrix_workspace_bytes(plain.shape(), x_.rows);
  plain.workspace = buffers_.emplace_back(must(allocate_on_device(bytes))).get();
  ok(enqueue_matrix(queue_, plain, matrix_tilings(plain.shape(), x_.rows, queue_.gpu).at(0)));
}

MatmulTask MatmulProblem::task(int tokens) const {
  for (const Tensor& out : {product_, result_}) {
    if (out) ok(cudaMemsetAsync(out.data, 0xff, (tokens + 1) * out.row_bytes(), queue_.stream));
  }
  return {.product = {x_.first_rows(tokens), weight_.held, product_.first_rows(tokens),
                      paired_.held, shape_.role, shape_.groups},
          .epilogue = shape_.epilogue,
          .result = result_ ? result_.first_rows(tokens) : Tensor(),
          .first_id = kFirstId,
          .gating = gating_};
}

bool MatmulProblem::same(ConstTensor a, ConstTensor b) const {
  int* const flag = reinterpret_cast<int*>(differs_.get());
  int differs = 1;
  ok(cudaMemsetAsync(flag, 0, sizeof(int), queue_.stream));
  ok(enqueue_compare(queue_, a, b, flag));
  ok(cudaMemcpyAsync(&differs, flag, sizeof differs, cudaMemcpyDefault, queue_.stream));
  ok(cudaStreamSynchronize(queue_.stream));
  return differs == 0;
}

testing::AssertionResult MatmulProblem::solved(const MatmulTask& task) const {
  if (const Status ran = checked(cudaStreamSynchronize(queue_.stream), "to run"); !ran) {
    return testing::AssertionFailure() << ran.error().message;
  }
  const ConstTensor got = result_ ? task.result : task.product.out;
  const ConstTensor expected = result_ ? expected_result_ : expected_product_;
  if (!same(with_gaps(got, got.rows, 1), with_gaps(expected, expected.rows, 1))) {
    return testing::AssertionFailure() << "it wrote past its last token";
  }
  if (same(with_gaps(got, 0, got.rows), with_gaps(expected, 0, got.rows))) {
    return testing::AssertionSuccess();
  }
  for (int token = 0; token < got.rows; ++token) {
    const std::vector<float> a = read_row(got, token);
    const std::vector<float> b = read_row(expected, token);
    for (int i = 0; i < got.columns; ++i) {
      if (std::bit_cast<uint32_t>(a[i]) == std::bit_cast<uint32_t>(b[i])) continue;
      return testing::AssertionFailure()
             << fmt::format("token {}, column {} is {}, not {}", token, i, a[i], b[i]);
    }
  }
  return testing::AssertionFailure() << "it wrote between its rows";
}

testing::AssertionResult MatmulProblem::reference_is_accurate() const {
  const bool fp8 = needs_matrix_kernel(shape_.weight, shape_.role, queue_.gpu);
  // Of the sum of the terms' sizes. FP8 tensor cores keep about 13 bits until they are promoted.
  const double summing = fp8 ? 0x1p-11 : 0x1p-17;
  const double storing = shape_.out == DType::kBF16 ? 0x1p-8 : 0x1p-24;
  std::vector<std::pair<int, std::vector<float>>> rows;
  for (const int row : {0, shape_.outputs / 2 + 1, shape_.outputs - 1}) {
    std::vector<float> weights = read_row(weight_.stored, row);
    for (float& value : weights) value = fp8 ? value : bf16_to_float(float_to_bf16(value));
    rows.emplace_back(row, std::move(weights));
  }
  for (const int index : {0, x_.rows - 1}) {
    const std::vector<float> got = read_row(expected_product_, index);
    for (const auto& [row, weights] : rows) {
      const int group = row / (shape_.outputs / shape_.groups);
      const Token token = as_multiplied(read_row(group_inputs(group), index), fp8);
      double sum = 0;
      double tolerance = 0;
      for (int i = 0; i < shape_.inputs; ++i) {
        const double term = double{token.values[i]} * weights[i];
        sum += term;
        tolerance += std::abs(term) * summing + token.doubts[i] * std::abs(weights[i]);
      }
      tolerance += (std::abs(sum) + tolerance) * storing;
      if (sum != 0 && std::abs(got[row] - sum) <= tolerance) continue;
      return testing::AssertionFailure() << fmt::format("token {}, output {} is {}, not {} +- {}",
                                                        index, row, got[row], sum, tolerance);
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace lockstep
