#include "tests/kernels/matrix/attended_rows.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/kernels/matrix/parallel.h"

namespace lockstep {
namespace {

// Weights that are relative to the best row's, which is therefore exactly 1. A sink's is last.
std::vector<Estimate> softmax_weights(const AttentionInputs& inputs, int head) {
  constexpr double kExponentialError = 0x1p-20;  // a few of them, at 2^-22 each
  std::vector<Estimate> weights;
  const double scale = inputs.scale;
  for (const float* const row : inputs.rows) {
    weights.push_back(dot_product(inputs.q[head], row, inputs.q.columns));
  }
  if (!inputs.sinks.empty()) {
    const double sink = inputs.sinks[head] / scale;
    weights.push_back({sink, 0x1p-22 * std::abs(sink)});
  }
  const auto best = std::ranges::max_element(weights, {}, &Estimate::value);
  const Estimate top = *best;
  for (Estimate& weight : weights) {
    const double gap = scale * (weight.value - top.value);
    const double doubt = scale * (weight.error + top.error) + kExponentialError;
    weight = {std::exp(gap), std::exp(gap + doubt) - std::exp(gap)};
  }
  *best = {1, 0};
  return weights;
}

// If the weights are off by d, the mean is off by sum(d * (value - mean)) / their total.
std::vector<Estimate> weighted_mean(const std::vector<Estimate>& weights,
                                    const AttentionInputs& inputs) {
  // A weight may be rounded, in the sum and in the total, and each addition rounds or truncates.
  const double rounding = roundoff(inputs.type) + 0x1p-23 * static_cast<double>(weights.size() + 4);
  std::vector<Estimate> mean(inputs.values);
  Estimate total;
  for (size_t i = 0; i < weights.size(); ++i) {
    const double weight = weights[i].value;
    const double error = weights[i].error + rounding * (weight + weights[i].error);
    total = {total.value + weight, total.error + error};
    if (i == inputs.rows.size()) break;
    const float* const row = inputs.rows[i];
    for (int c = 0; c < inputs.values; ++c) {
      mean[c].value += weight * row[c];
      mean[c].error += error * std::abs(row[c]);
    }
  }
  for (Estimate& element : mean) {
    element.value /= total.value;
    element.error = (element.error + total.error * std::abs(element.value)) /
                    std::max(total.value - total.error, 1 - rounding);
    element.error += 0x1p-120;  // for weights that underflow
  }
  return mean;
}

}  // namespace

Matrix random_latents(int rows, int columns, int latent, DType type, uint64_t seed, Latents kind) {
  Matrix all = random_matrix(rows, columns, type, seed);
  for (int r = 0; r < rows && kind == Latents::kOneHot; ++r) {
    std::fill_n(all[r], latent, 0.0f);
    all[r][(r + r / latent) % latent] = 1;
  }
  return all;
}

std::vector<int32_t> random_list(int count, int end, uint64_t seed) {
  std::vector<int32_t> all(end), chosen;
  std::iota(all.begin(), all.end(), 0);
  if (count >= end) return all;
  std::sample(all.begin(), all.end(), std::back_inserter(chosen), count, std::mt19937_64(seed));
  return chosen;
}

std::vector<int32_t> stack_lists(const PagedBatch& batch, int room,
                                 const std::function<std::vector<int32_t>(BatchToken)>& list) {
  if (!list) return {0};
  std::vector<int32_t> lists;
  for (const BatchToken token : batch.tokens()) {
    // A padding token's list is whatever an earlier step left.
    std::vector<int32_t> entries = token.is_padding() ? random_list(room, room, 0) : list(token);
    LS_CHECK(std::ssize(entries) <= room);
    entries.resize(room, -1);
    lists.insert(lists.end(), entries.begin(), entries.end());
  }
  return lists;
}

TokenResults results_of(const PagedBatch& batch, const Matrix& out) {
  TokenResults results;
  for (int t = 0; t < batch.size(); ++t) {
    const Matrix row = out.slice_rows({t, t + 1});
    if (batch.tokens()[t].is_padding()) {
      EXPECT_EQ(std::ranges::count(row.values, 0.0f), row.columns)
          << "zeros in padding token " << t;
    } else if (const auto [first, is_new] = results.try_emplace(batch.tokens()[t], row); !is_new) {
      EXPECT_TRUE(same_bits(row, first->second));
    }
  }
  return results;
}

testing::AssertionResult match_attention(
    const TokenResults& results, int step,
    const std::function<AttentionInputs(BatchToken)>& inputs_of) {
  if (results.empty()) return testing::AssertionFailure() << "there are no tokens";
  int index = 0;
  for (const auto& [token, got] : results) {
    if (index++ % step != 0) continue;
    const AttentionInputs inputs = inputs_of(token);
    std::vector means(inputs.q.rows, std::vector<Estimate>(inputs.values));
    in_parallel(inputs.q.rows, std::ssize(inputs.rows) * inputs.q.columns, [&](Range heads) {
      for (auto h = static_cast<int>(heads.begin); h < heads.end && !inputs.rows.empty(); ++h) {
        means[h] = weighted_mean(softmax_weights(inputs, h), inputs);
      }
    });
    Comparison comparison;
    for (int h = 0; h < inputs.q.rows; ++h) {
      compare_rounded(got, 0, h * inputs.values, means[h], inputs.type, comparison);
    }
    if (testing::AssertionResult result = comparison.result(); !result) {
      return result << ", at position " << token.position << " of sequence " << token.sequence
                    << ", with " << inputs.rows.size() << " rows";
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace lockstep
