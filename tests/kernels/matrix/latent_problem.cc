#include "tests/kernels/matrix/latent_problem.h"

namespace lockstep {

LatentProblem::LatentProblem(const LatentShape& shape, DType type, const std::vector<int>& lengths,
                             Latents latents)
    : shape(shape), type(type) {
  for (const int length : lengths) {
    sequences.push_back(
        random_latents(length, shape.row(), shape.latent, type, sequences.size(), latents));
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
    return random_list(count(token), token.position + 1, token.seed());
  };
}

std::vector<int32_t> LatentProblem::attended(BatchToken token) const {
  if (!list) return random_list(token.position + 1, token.position + 1, 0);
  std::vector<int32_t> positions = list(token);
  std::erase_if(positions, [&](int32_t position) { return position > token.position; });
  return positions;
}

TokenResults LatentProblem::run(Backend& backend, const TokenRuns& runs, LatentForm form,
                                const PagesSetup& setup) const {
  const PagedBatch batch(backend, sequences, runs, setup);
  const DeviceArray<int32_t> selected(backend, stack_lists(batch, shape.index.selected, list));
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
  return results_of(batch, out.read());
}

testing::AssertionResult LatentProblem::matches(const TokenResults& results, int step) const {
  return match_attention(results, step, [&](BatchToken token) {
    std::vector<const float*> rows;
    for (const int32_t position : attended(token))
      rows.push_back(sequences[token.sequence][position]);
    return AttentionInputs{query(token), rows, shape.latent, scale, type};
  });
}

}  // namespace lockstep
