#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <vector>

#include "kernels/cpu/latent_parts.h"
#include "kernels/cpu/vector_kernels.h"

namespace lockstep::cpu {
namespace {

// `count` keys from `first`, a multiple of kPageTokens. Pooled keys are gathered, and stay until
// the thread's next call.
ConstTensor keys_from(const ScoreIndex& op, int token, int first, int count) {
  if (op.rate == 1) {
    const int64_t slot = op.pages.slot(token, first);
    return op.keys.slice_rows({slot, slot + count});
  }
  const int width = op.keys.columns;
  thread_local std::vector<float> gathered;
  gathered.resize(size_t{kPageTokens} * width);
  for (int i = 0; i < count; ++i) {
    const float* const key = op.keys.row<float>(op.pages.pooled_slot(token, first + i, op.rate));
    std::copy_n(key, width, gathered.data() + i * width);
  }
  return float_rows(gathered.data(), count, width, width);
}

void score_keys(const ScoreIndex& op, int token, int first, int count) {
  const int heads = op.weights.columns;
  const int head_dim = op.keys.columns;
  thread_local std::vector<float> products;
  products.resize(size_t{kPageTokens} * heads);
  matmul_outputs({.x = float_rows(op.q.row<float>(token), heads, head_dim, head_dim),
                  .weight = keys_from(op, token, first, count),
                  .out = float_rows(products.data(), heads, count, kPageTokens)},
                 {0, count});
  float sums[kPageTokens] = {};
  for (int h = 0; h < heads; ++h) {
    const float weight = op.weights.row<float>(token)[h];
    const float* const row = products.data() + h * kPageTokens;
    for (int s = 0; s < kPageTokens; ++s) sums[s] += weight * std::max(row[s], 0.0f);
  }
  for (int s = 0; s < count; ++s) op.out.row<float>(token)[first + s] = op.scale * sums[s];
}

// Higher for a better column, and never 0.
uint64_t merit_of(float score, int column) {
  const auto bits = std::bit_cast<uint32_t>(score + 0.0f);  // turns -0 into +0
  const uint32_t ordered = bits >> 31 ? ~bits : bits | 0x80000000u;
  return uint64_t{ordered} << 32 | ~static_cast<uint32_t>(column);
}

int32_t column_of(uint64_t merit) { return static_cast<int32_t>(~static_cast<uint32_t>(merit)); }

}  // namespace

void score_index_page(const ScoreIndex& op, int token, int page) {
  if (op.pages.is_padding(token)) return;
  const int first = page * kPageTokens;
  const int keys = pooled_rows_at(op.pages.positions[token], op.rate);
  const int seen = std::clamp(keys - first, 0, kPageTokens);
  if (seen > 0) score_keys(op, token, first, seen);
  if (!op.mask) return;
  const int end = page + 1 == pages_of_keys(op) ? op.out.columns : first + kPageTokens;
  std::fill(op.out.row<float>(token) + first + seen, op.out.row<float>(token) + end, -INFINITY);
}

// Whenever the candidates fill their room, the best k stay and the k-th becomes the bar for the
// rest of the row. That takes linear time, whatever the order of the scores.
void select_top_row(const SelectTop& op, int row) {
  const float* const scores = op.scores.row<float>(row);
  const int64_t counted = op.last ? (int64_t{op.last[row]} + 1) / op.rate : op.scores.columns;
  const int64_t end = std::min<int64_t>(counted, op.scores.columns);
  uint64_t candidates[2 * kMaxSelected];
  int count = 0;
  uint64_t bar = 0;
  const auto keep_best = [&] {
    std::nth_element(candidates, candidates + op.k - 1, candidates + count, std::greater());
    bar = candidates[op.k - 1];
    count = op.k;
  };
  for (int column = 0; column < end; ++column) {
    const uint64_t merit = merit_of(scores[column], column);
    if (merit < bar || std::isnan(scores[column])) continue;
    candidates[count++] = merit;
    if (count == std::ssize(candidates)) keep_best();
  }
  if (count > op.k) keep_best();
  int32_t* const out = op.out + int64_t{row} * op.k;
  if (op.order == TopOrder::kByScore) std::sort(candidates, candidates + count, std::greater());
  std::transform(candidates, candidates + count, out, column_of);
  if (op.order == TopOrder::kByIndex) std::sort(out, out + count);
  std::fill(out + count, out + op.k, -1);
}

}  // namespace lockstep::cpu
