#include "tests/kernels/matrix/latent_problem.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace lockstep {
namespace {

std::vector<int32_t> up_to(int position) {
  std::vector<int32_t> positions(position + 1);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

// Weights that are relative to the best row's, which is therefore exactly 1.
std::vector<Estimate> softmax_weights(const float* query, const Matrix& rows,
                                      const std::vector<int32_t>& attended, double scale) {
  constexpr double kExponentialError = 0x1p-20;  // a few of them, at 2^-22 each
  std::vector<Estimate> weights;
  for (const int32_t row : attended) weights.push_back(dot_product(query, rows[row], rows.columns));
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
std::vector<Estimate> weighted_mean(const std::vector<Estimate>& weights, const Matrix& rows,
                                    const std::vector<int32_t>& attended, int latent, DType type) {
  // A weight may be rounded, in the sum and in the total, and each addition rounds or truncates.
  const double rounding = roundoff(type) + 0x1p-23 * static_cast<double>(weights.size() + 4);
  std::vector<Estimate> mean(latent);
  Estimate total;
  for (size_t i = 0; i < weights.size(); ++i) {
    const double weight = weights[i].value;
    const double error = weights[i].error + rounding * (weight + weights[i].error);
    total = {total.value + weight, total.error + error};
    const float* const row = rows[attended[i]];
    for (int c = 0; c < latent; ++c) {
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

LatentProblem::LatentProblem(const LatentShape& shape, DType type, const std::vector<int>& lengths,
                             Latents latents)
    : shape(shape), type(type) {
  for (const int length : lengths) {
    Matrix& rows =
        sequences.emplace_back(random_matrix(length, shape.row(), type, sequences.size()));
    for (int r = 0; r < length && latents == Latents::kOneHot; ++r) {
      std::fill_n(rows[r], shape.latent, 0.0f);
      rows[r][(r + r / shape.latent) % shape.latent] = 1;
    }
  }
  // A sum of n products of numbers in ±1 has a deviation of sqrt(n) / 3.
  const bool dense = latents == Latents::kDense;
  const float deviation = dense ? 2 : 0.5f;
  const float spread = deviation * 3 / scale / std::sqrt(dense ? shape.row() : shape.rotary + 3.0f);
  query = [=](BatchToken token) {
    return random_matrix(shape.heads, shape.row(), type, token.seed(), spread);
  };
}

void LatentProblem::select(int room, std::function<int(BatchToken)> count) {
  shape.index = {.heads = 16, .head_dim = 64, .selected = room};
  list = [count = std::move(count)](BatchToken token) {
    const std::vector<int32_t> all = up_to(token.position);
    std::vector<int32_t> chosen;
    std::sample(all.begin(), all.end(), std::back_inserter(chosen), count(token),
                std::mt19937_64(token.seed()));
    return chosen;
  };
}

std::vector<int32_t> LatentProblem::attended(BatchToken token) const {
  if (!list) return up_to(token.position);
  std::vector<int32_t> positions = list(token);
  std::erase_if(positions, [&](int32_t position) { return position > token.position; });
  return positions;
}

TokenResults LatentProblem::run(Backend& backend, const TokenRuns& runs, LatentForm form,
                                const PagesSetup& setup) const {
  const PagedBatch batch(backend, sequences, runs, setup);
  std::vector<int32_t> lists;
  for (int t = 0; t < batch.size() && list; ++t) {
    const BatchToken token = batch.tokens()[t];
    // A padding token's list is whatever an earlier step left.
    std::vector<int32_t> entries =
        token.is_padding() ? up_to(shape.index.selected - 1) : list(token);
    LS_CHECK(std::ssize(entries) <= shape.index.selected);
    entries.resize(shape.index.selected, -1);
    lists.insert(lists.end(), entries.begin(), entries.end());
  }
  const DeviceArray<int32_t> selected(backend, list ? lists : std::vector{0});
  const DeviceMatrix q(backend, batch.stack(shape.heads * shape.row(), query), type, kStrided);
  const DeviceMatrix out(backend, Matrix(batch.size(), shape.heads * shape.latent), type, kStrided);
  backend.run(LatentAttention{.shape = shape,
                              .q = q.tensor(),
                              .cache = batch.cache().tensor(),
                              .pages = batch.pages(),
                              .selected = list ? selected.data() : nullptr,
                              .scale = scale,
                              .form = form,
                              .scratch = spoiled_scratch(backend, scratch_bytes),
                              .out = out.tensor()});
  const Matrix got = out.read();
  TokenResults results;
  for (int t = 0; t < batch.size(); ++t) {
    const Matrix row = got.slice_rows({t, t + 1});
    if (batch.tokens()[t].is_padding()) {
      EXPECT_EQ(std::ranges::count(row.values, 0.0f), row.columns)
          << "zeros in padding token " << t;
    } else {
      EXPECT_TRUE(same_bits(row, results.try_emplace(batch.tokens()[t], row).first->second));
    }
  }
  return results;
}

testing::AssertionResult LatentProblem::matches(const TokenResults& results, int step) const {
  if (results.empty()) return testing::AssertionFailure() << "there are no tokens";
  int index = 0;
  for (const auto& [token, got] : results) {
    if (index++ % step != 0) continue;
    const Matrix& rows = sequences[token.sequence];
    const std::vector<int32_t> positions = attended(token);
    const Matrix q = query(token);
    Comparison comparison;
    for (int h = 0; h < shape.heads; ++h) {
      const std::vector<Estimate> mean =
          positions.empty() ? std::vector<Estimate>(shape.latent)
                            : weighted_mean(softmax_weights(q[h], rows, positions, scale), rows,
                                            positions, shape.latent, type);
      compare_rounded(got, 0, h * shape.latent, mean, type, comparison);
    }
    if (testing::AssertionResult result = comparison.result(); !result) {
      return result << ", at position " << token.position << " of sequence " << token.sequence
                    << ", with " << positions.size() << " rows";
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace lockstep
