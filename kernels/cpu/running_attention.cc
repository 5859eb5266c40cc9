#include "kernels/cpu/running_attention.h"

#include <algorithm>
#include <numbers>
#include <span>

#include "kernels/cpu/vector_kernels.h"

namespace lockstep::cpu {

void RunningAttention::start(ConstTensor q, float scale) {
  width_ = q.columns;
  scale_ = static_cast<float>(scale * std::numbers::log2e);
  q_.resize(static_cast<size_t>(q.rows) * width_);
  for (int64_t i = 0; i < q.rows; ++i) {
    convert(q.dtype, q.slice_rows({i, i + 1}).data, DType::kF32, &q_[i * width_], width_);
  }
  sums_.assign(q_.size(), 0);
  softmaxes_.assign(q.rows, {});
}

void RunningAttention::add(Range queries, ConstTensor keys, ConstTensor values) {
  const auto rows = static_cast<int>(queries.size());
  if (rows == 0 || keys.rows == 0) return;
  const auto rows_of = [&](std::vector<float>& all) {
    return float_rows(&all[queries.begin * width_], rows, width_, width_);
  };
  scores_.resize(static_cast<size_t>(rows) * keys.rows);
  const Tensor scores = float_rows(scores_.data(), rows, keys.rows, keys.rows);
  matmul_outputs({rows_of(q_), keys, scores}, {0, keys.rows});
  for (int i = 0; i < rows; ++i) weigh(queries.begin + i, scores.row<float>(i), keys.rows);
  add_weighted_rows(scores, values, rows_of(sums_));
}

// Turns scores into weights, and shrinks the query's earlier sums to match.
void RunningAttention::weigh(int64_t query, float* scores, int count) {
  Softmax& softmax = softmaxes_[query];
  float best = softmax.best;
  for (float& score : std::span(scores, count)) best = std::max(best, score *= scale_);
  const float shift = best == -INFINITY ? 0 : best;
  if (best > softmax.best) {
    const float shrink = std::exp2(softmax.best - best);
    for (float& sum : std::span(&sums_[query * width_], width_)) sum *= shrink;
    softmax = {best, softmax.total * shrink};
  }
  float total = 0;
  for (float& score : std::span(scores, count)) total += score = std::exp2(score - shift);
  softmax.total += total;
}

void RunningAttention::finish(Tensor out) {
  for (int64_t i = 0; i < out.rows; ++i) {
    const std::span sums(&sums_[i * width_], width_);
    if (const float total = softmaxes_[i].total; total != 0) {
      for (float& sum : sums) sum /= total;
    }
    convert(DType::kF32, sums.data(), out.dtype, out.slice_rows({i, i + 1}).data, width_);
  }
}

}  // namespace lockstep::cpu
