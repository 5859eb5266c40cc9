#include "tests/kernels/matrix/pooled_problem.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

namespace lockstep {
namespace {

PagesSetup with_window(PagesSetup setup, int window) {
  setup.window = window;
  return setup;
}

}  // namespace

std::string name_of(const PooledShape& shape) {
  return fmt::format("{} heads of {}, rotary {}, window {}, rate {}, index {} x {} for {}",
                     shape.heads, shape.head_dim, shape.rotary, shape.window, shape.rate,
                     shape.index.heads, shape.index.head_dim, shape.index.selected);
}

bool has_kernels(const Backend& backend, const PooledShape& shape) {
  if (backend.supports_pooled(shape)) return true;
  const bool required = (shape.head_dim == 512 || shape.head_dim == 128) && shape.rotary % 8 == 0 &&
                        (shape.rate == 0 || 128 % shape.rate == 0);
  EXPECT_FALSE(required || !backend.traits().asynchronous) << name_of(shape);
  return false;
}

WindowedBatch::WindowedBatch(Backend& backend, std::span<const Matrix> sequences,
                             const TokenRuns& runs, int window, PagesSetup setup)
    : batch_(backend, sequences, runs, with_window(setup, window)),
      slots_(backend, batch_.slots()) {}

PooledProblem::PooledProblem(const PooledShape& shape, DType type, const std::vector<int>& lengths,
                             Latents kind)
    : shape(shape), type(type), sinks(random_matrix(1, shape.heads, DType::kF32, 9, 4, 2).values) {
  const int width = shape.head_dim;
  const auto rows = [&](int count, uint64_t seed) {
    return random_latents(count, width, width, type, seed, kind);
  };
  for (const int length : lengths) {
    recent.push_back(rows(length, 2 * recent.size()));
    pooled.push_back(rows(shape.rate > 0 ? length / shape.rate : 0, 2 * pooled.size() + 1));
  }
  // A sum of n products of numbers in ±1 has a deviation of sqrt(n) / 3.
  const float spread = kind == Latents::kDense ? 6 / scale / std::sqrt(width * 1.0f) : 1 / scale;
  query = [=](BatchToken token) {
    return random_matrix(shape.heads, width, type, token.seed(), spread);
  };
}

void PooledProblem::select(int room, std::function<int(BatchToken)> count) {
  shape.index = {.heads = 16, .head_dim = 64, .selected = room};
  list = [count = std::move(count), rate = shape.rate](BatchToken token) {
    return random_list(count(token), (token.position + 1) / rate, token.seed());
  };
}

std::vector<const float*> PooledProblem::attended(BatchToken token) const {
  std::vector<const float*> rows;
  for (int p = std::max(token.position - shape.window + 1, 0); p <= token.position; ++p) {
    rows.push_back(recent[token.sequence][p]);
  }
  const int complete = shape.rate > 0 ? (token.position + 1) / shape.rate : 0;
  for (const int row : list ? list(token) : random_list(complete, complete, 0)) {
    if (row < complete) rows.push_back(pooled[token.sequence][row]);
  }
  return rows;
}

TokenResults PooledProblem::run(Backend& backend, const TokenRuns& runs, LatentForm form,
                                const PagesSetup& setup) const {
  const WindowedBatch window(backend, recent, runs, shape.window, setup);
  const PagedBatch& batch = window.batch();
  const int columns = shape.heads * shape.head_dim;
  const DeviceArray<int32_t> selected(backend, stack_lists(batch, shape.index.selected, list));
  const DeviceArray<float> device_sinks(backend, sinks);
  const DeviceMatrix q(backend, batch.stack(columns, query), type, kStrided);
  const DeviceMatrix out(backend, Matrix(batch.size(), columns), type, kStrided);
  PooledAttention op{
      .shape = shape,
      .q = q.tensor(),
      .window = batch.cache().tensor(),
      .window_pages = window.pages(),
      .pages = {.positions = batch.pages().positions, .context = batch.pages().context},
      .selected = list ? selected.data() : nullptr,
      .sinks = device_sinks.data(),
      .scale = scale,
      .form = form,
      .scratch = spoiled_scratch(backend, scratch_bytes),
      .out = out.tensor()};
  std::optional<PagedBatch> pools;
  if (shape.rate > 0) {
    PagesSetup pooled_setup = setup;
    pooled_setup.rate = shape.rate;
    op.pooled = pools.emplace(backend, pooled, runs, pooled_setup).cache().tensor();
    op.pages = pools->pages();
  }
  std::optional<DeviceMatrix> rotations;
  if (turning != Turning::kNever) {
    const int positions = std::ranges::max(recent, {}, &Matrix::rows).rows;
    rotations.emplace(backend, random_matrix(positions, shape.rotary, DType::kF32, 1), DType::kF32);
    op.rotary = {rotations->tensor(), op.pages.positions, Pairing::kNeighbours};
    op.epsilon = kNormEpsilon;
  }
  if (turning == Turning::kApart) {
    const Rotary rotary = std::exchange(op.rotary, {});
    backend.run(TurnHeads{q.tensor(), shape.head_dim, rotary, false, true, kNormEpsilon});
    backend.run(op);
    backend.run(TurnHeads{out.tensor(), shape.head_dim, rotary, true});
  } else {
    backend.run(op);
  }
  return results_of(batch, out.read());
}

testing::AssertionResult PooledProblem::matches(const TokenResults& results, int step) const {
  return match_attention(results, step, [&](BatchToken token) {
    return AttentionInputs{query(token), attended(token), shape.head_dim, scale, type, sinks};
  });
}

}  // namespace lockstep
