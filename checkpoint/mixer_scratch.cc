#include "checkpoint/mixer_scratch.h"

#include <algorithm>

#include "checkpoint/layer_caches.h"

namespace lockstep {
namespace {

// On a GPU, 256 tokens at a context of 256K: enough to fill the card.
constexpr int64_t kGpuScores = int64_t{64} << 20;
constexpr int64_t kCpuScores = int64_t{4} << 20;

int64_t scores_for(int rows, const MixerDemand& demand) {
  const int64_t columns = round_up(int64_t{std::max(rows, 1)}, kScoreColumnStep);
  return std::clamp(demand.gpu ? kGpuScores : kCpuScores, columns, columns * demand.tokens);
}

MixerScratch key_value_scratch(const ModelSpec& spec, const MixerDemand& demand) {
  MixerScratch scratch{.down = (demand.heads + 2 * demand.kv_heads) * spec.head_dim};
  if (const auto& blocks = spec.key_blocks) {
    scratch.down += (demand.kv_heads + 1) * blocks->head_dim;
    scratch.selected = demand.kv_heads * blocks->selected;
  }
  return scratch;
}

MixerScratch latent_scratch(const LatentSpec& sizes, const MixerDemand& demand) {
  const int row = sizes.latent + sizes.rotary;
  const int queries = demand.heads * (sizes.plain + sizes.rotary);
  MixerScratch scratch{.down = (sizes.query_rank > 0 ? sizes.query_rank : queries) + row,
                       .queries = sizes.query_rank > 0 ? queries : 0,
                       .absorbed = demand.heads * row,
                       .mixed = demand.heads * sizes.latent};
  if (const auto& indexer = sizes.indexer) {
    scratch.down += indexer->head_dim + indexer->heads;
    scratch.queries += indexer->heads * indexer->head_dim;
    scratch.selected = indexer->selected;
    scratch.scores = scores_for(demand.context, demand);
  }
  return scratch;
}

MixerScratch pooled_scratch(const ModelSpec& spec, const MixerDemand& demand) {
  const PooledSpec& sizes = spec.pooled.value();
  const int heads = demand.heads * spec.head_dim;
  MixerScratch scratch{.queries = heads, .mixed = heads};
  for (const LayerSpec& layer : spec.layers) {
    int down = sizes.query_rank + spec.head_dim + pool_input_columns(spec, layer);
    if (layer.indexes) {
      down += sizes.indexer.heads;
      scratch.queries = heads + sizes.indexer.heads * sizes.indexer.head_dim;
      scratch.selected = sizes.indexer.selected;
      scratch.scores = std::max(scratch.scores, scores_for(demand.context / layer.pooling, demand));
    }
    scratch.down = std::max(scratch.down, down);
  }
  return scratch;
}

}  // namespace

MixerScratch mixer_scratch(const ModelSpec& spec, const MixerDemand& demand) {
  if (spec.latent) return latent_scratch(*spec.latent, demand);
  return spec.pooled ? pooled_scratch(spec, demand) : key_value_scratch(spec, demand);
}

Range mixed_columns(const ModelSpec& spec, Range heads) {
  if (!spec.pooled) return heads.scaled(spec.head_dim);
  const int group = spec.heads / spec.pooled->output_groups;
  return Range{heads.begin / group, heads.end / group}.scaled(spec.pooled->output_rank);
}

int64_t stream_bytes(const ModelSpec& spec, DType activations) {
  if (!spec.streams) return 0;
  const int64_t count = spec.streams->count;
  return bytes_of(activations, count * spec.hidden_size) +
         bytes_of(DType::kF32, count * (2 + count));
}

}  // namespace lockstep
