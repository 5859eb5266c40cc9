#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/pooled_ops.h"
#include "tests/kernels/matrix/attended_rows.h"

namespace lockstep {

std::string name_of(const PooledShape& shape);

// Fails the test if the backend refuses a geometry that every backend must have.
bool has_kernels(const Backend& backend, const PooledShape& shape);

// A batch in a cache that keeps only a window's pages. `sequences` have a row for each position.
class WindowedBatch {
 public:
  WindowedBatch(Backend& backend, std::span<const Matrix> sequences, const TokenRuns& runs,
                int window, PagesSetup setup = {});

  const PagedBatch& batch() const { return batch_; }
  WindowPages pages() const { return {slots_.data(), batch_.pages().tables, batch_.pages().pages}; }

 private:
  PagedBatch batch_;
  DeviceArray<int32_t> slots_;
};

// The inputs of PooledAttention for every token of some sequences.
struct PooledProblem {
  // Random rows, sinks and queries, whose scores are a few units apart.
  PooledProblem(const PooledShape& shape, DType type, const std::vector<int>& lengths,
                Latents kind = Latents::kDense);

  // Has each token list up to count(token) of its pooled rows, in a row of `room` entries.
  void select(int room, std::function<int(BatchToken)> count);

  // Expects zeros for padding tokens.
  TokenResults run(Backend& backend, const TokenRuns& runs, LatentForm form = LatentForm::kPlanned,
                   const PagesSetup& setup = {}) const;

  // Compares every `step`-th result with a float64 reference.
  testing::AssertionResult matches(const TokenResults& results, int step = 1) const;

  PooledShape shape;
  DType type;
  float scale = 0.07f;
  int64_t scratch_bytes = kWholeScratch;
  // How the queries and the outputs are turned. The reference knows only kNever.
  enum class Turning { kNever, kApart, kWithin } turning = Turning::kNever;
  std::vector<float> sinks;
  std::vector<Matrix> recent, pooled;                    // of each sequence
  std::function<Matrix(BatchToken)> query;               // [heads, head_dim]
  std::function<std::vector<int32_t>(BatchToken)> list;  // optional, and without the -1 at its end

 private:
  std::vector<const float*> attended(BatchToken token) const;
};

}  // namespace lockstep
