#include "checkpoint/latent_scratch.h"

#include <algorithm>

namespace lockstep {
namespace {

// On a GPU, 256 tokens at a context of 256K: enough to fill the card.
constexpr int64_t kGpuScores = int64_t{64} << 20;
constexpr int64_t kCpuScores = int64_t{4} << 20;

}  // namespace

LatentScratch latent_scratch(const ModelSpec& spec, int heads, int max_tokens, int context,
                             bool gpu) {
  const LatentSpec& sizes = spec.latent.value();
  const int row = sizes.latent + sizes.rotary;
  const int queries = heads * (sizes.plain + sizes.rotary);
  LatentScratch scratch{.down = (sizes.query_rank > 0 ? sizes.query_rank : queries) + row,
                        .queries = sizes.query_rank > 0 ? queries : 0,
                        .absorbed = heads * row,
                        .mixed = heads * sizes.latent};
  if (const auto& indexer = sizes.indexer) {
    scratch.down += indexer->head_dim + indexer->heads;
    scratch.queries += indexer->heads * indexer->head_dim;
    scratch.selected = indexer->selected;
    const int64_t columns = round_up(int64_t{context}, kScoreColumnStep);
    scratch.scores = std::clamp(gpu ? kGpuScores : kCpuScores, columns, columns * max_tokens);
  }
  return scratch;
}

}  // namespace lockstep
