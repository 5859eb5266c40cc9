#pragma once

#include <functional>
#include <vector>

#include "tests/kernels/matrix/attended_rows.h"

namespace lockstep {

// The inputs of LatentAttention for every token of some sequences.
struct LatentProblem {
  // Random rows and queries, whose scores are a few units apart.
  LatentProblem(const LatentShape& shape, DType type, const std::vector<int>& lengths,
                Latents latents = Latents::kDense);

  // Has each token list count(token) random positions up to its own, in a row of `room` entries.
  void select(int room, std::function<int(BatchToken)> count);

  // The positions that a token attends to.
  std::vector<int32_t> attended(BatchToken token) const;

  // Expects zeros for padding tokens.
  TokenResults run(Backend& backend, const TokenRuns& runs, LatentForm form = LatentForm::kPlanned,
                   const PagesSetup& setup = {}) const;

  // Compares every `step`-th result with a float64 reference.
  testing::AssertionResult matches(const TokenResults& results, int step = 1) const;

  LatentShape shape;
  DType type;
  float scale = 0.07f;
  int64_t scratch_bytes = kWholeScratch;
  std::vector<Matrix> sequences;
  std::function<Matrix(BatchToken)> query;               // [heads, shape.row()]
  std::function<std::vector<int32_t>(BatchToken)> list;  // optional, and without the -1 at its end
};

}  // namespace lockstep
