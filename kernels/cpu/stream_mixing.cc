#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "kernels/cpu/stream_parts.h"
#include "kernels/cpu/vector_kernels.h"

namespace lockstep::cpu {
namespace {

// Their streams stay in the second-level cache from the update to the output.
constexpr int kTokensAtOnce = 8;

ConstTensor streams_of(const MixStreams& op, int token) {
  const int hidden = op.shape.hidden;
  return float_rows(op.streams.row<float>(token), op.shape.streams, hidden, hidden);
}

void update_streams(const MixStreams& op, int token) {
  const int count = op.shape.streams;
  const int hidden = op.shape.hidden;
  const float* const x = op.x.row<float>(token);
  float* const streams = op.streams.row<float>(token);
  if (op.stage == StreamStage::kFirst) {
    for (int64_t k = 0; k < count; ++k) std::copy_n(x, hidden, streams + k * hidden);
    return;
  }
  thread_local std::vector<float> sources;  // x, and then the streams
  thread_local std::vector<float> weights;  // [target, source]
  sources.assign(x, x + hidden);
  sources.insert(sources.end(), streams, streams + op.streams.columns);
  weights.clear();
  // `comb` follows `post`, so together they have a row for each source.
  const float* const post = op.mixes.row<float>(token) + count;
  for (int k = 0; k < count; ++k) {
    for (int j = 0; j <= count; ++j) weights.push_back(post[j * count + k]);
  }
  std::fill_n(streams, op.streams.columns, 0.0f);
  add_weighted_rows(float_rows(weights.data(), count, count + 1, count + 1),
                    float_rows(sources.data(), count + 1, hidden, hidden),
                    float_rows(streams, count, hidden, hidden));
}

float inverse_rms(const MixStreams& op, int token) {
  const Tensor row = op.streams.slice_rows({token, token + 1});
  float squares = 0;
  matmul_outputs({row, row, float_rows(&squares, 1, 1, 1)}, {0, 1});
  return 1 / std::sqrt(squares / static_cast<float>(row.columns) + op.norm_epsilon);
}

// Element i of line l of the square is at l * across + i * along.
void divide_lines(float* square, int size, int across, int along, float epsilon) {
  for (int line = 0; line < size; ++line) {
    float sum = 0;
    for (int i = 0; i < size; ++i) sum += square[line * across + i * along];
    for (int i = 0; i < size; ++i) square[line * across + i * along] /= sum + epsilon;
  }
}

// From logits, in place.
void make_comb(const MixStreams& op, float* comb) {
  const int size = op.shape.streams;
  for (int64_t j = 0; j < size; ++j) {
    const std::span row(comb + j * size, size);
    const float best = *std::ranges::max_element(row);
    for (float& value : row) value = std::exp(value - best);
  }
  divide_lines(comb, size, size, 1, 0);
  for (int i = 0; i < size * size; ++i) comb[i] += op.epsilon;
  for (int iteration = 0; iteration < op.shape.iterations; ++iteration) {
    if (iteration > 0) divide_lines(comb, size, size, 1, op.epsilon);
    divide_lines(comb, size, 1, size, op.epsilon);
  }
}

// The token's first `rows` mixes hold the projection's products.
void weigh(const MixStreams& op, int token, int rows) {
  const int count = op.shape.streams;
  const float norm = inverse_rms(op, token);
  float* const mixes = op.mixes.row<float>(token);
  for (int i = 0; i < rows; ++i) {
    const int part = std::min(i / count, 2);
    const float logit = mixes[i] * norm * op.weights.scales[part] + op.weights.bias[i];
    const float sigmoid = 1 / (1 + std::exp(-logit));
    mixes[i] = part == 0 ? sigmoid + op.epsilon : part == 1 ? 2 * sigmoid : logit;
  }
  if (op.stage != StreamStage::kLast) make_comb(op, mixes + int64_t{2} * count);
}

void mix(const MixStreams& op, int first, int end) {
  const int count = op.shape.streams;
  const int rows = op.stage == StreamStage::kLast ? count : op.shape.mixes();
  const int width = op.streams.columns;
  for (int token = first; token < end; ++token) update_streams(op, token);
  matmul_outputs(
      {op.streams.slice_rows({first, end}), float_rows(op.weights.projection, rows, width, width),
       op.mixes.slice_rows({first, end}).slice_columns({0, rows})},
      {0, rows});
  for (int token = first; token < end; ++token) {
    weigh(op, token, rows);
    const Range own{token, token + 1};
    std::fill_n(op.out.row<float>(token), op.out.columns, 0.0f);
    add_weighted_rows(op.mixes.slice_rows(own).slice_columns({0, count}), streams_of(op, token),
                      op.out.slice_rows(own));
  }
}

}  // namespace

void run(WorkSharer& work, const MixStreams& op) {
  const int64_t cost = int64_t{op.streams.columns} * op.shape.mixes();
  work.each_range(op.x.rows, cost, 1, [&](Range tokens) {
    const auto end = static_cast<int>(tokens.end);
    for (auto first = static_cast<int>(tokens.begin); first < end; first += kTokensAtOnce) {
      mix(op, first, std::min(first + kTokensAtOnce, end));
    }
  });
}

}  // namespace lockstep::cpu
