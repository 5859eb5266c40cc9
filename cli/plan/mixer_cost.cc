#include "cli/plan/mixer_cost.h"

#include <algorithm>

#include "checkpoint/tensor_manifest.h"
#include "worker/model/caches.h"

namespace lockstep {
namespace {

constexpr double kValueBytes = size_of(DType::kBF16);

// `key_bytes` are those of one position, and its values take as many.
double attention_seconds(const Card& card, double queries, double key_bytes, int window,
                         ModelledStep step) {
  const double span = window ? window : step.context;
  const double read = std::min<double>(step.context, span + step.tokens - 1);
  const double seen = std::min(step.context - (step.tokens - 1) / 2.0, span);  // by a mean token
  return step.sequences * ceiling(card, 2 * key_bytes * read, 4 * queries * seen * step.tokens);
}

// The positions that the tokens of one sequence attend to, if each takes at most `most`.
double attended(ModelledStep step, int most) {
  double sum = 0;
  for (int i = 0; i < step.tokens; ++i) sum += std::min(step.context - i, most);
  return sum;
}

// There is a key for each `rate` positions. Scores are written once and read once.
double indexer_seconds(const Card& card, const IndexShape& index, ModelledStep step, int rate = 1) {
  if (step.context / rate <= index.selected) return 0;
  const double scores = step.sequences * attended(step, step.context) / rate;
  const double keys = kValueBytes * step.sequences * step.context * index.head_dim / rate;
  const double score_bytes = scores * sizeof(float);
  return ceiling(card, keys + score_bytes, 2 * scores * index.heads * index.head_dim) +
         ceiling(card, score_bytes, 0);
}

// In the absorbed form, with the products before and after it, which run at the bf16 rate.
double latent_seconds(const Card& card, const LatentShape& shape, DType up, ModelledStep step) {
  const double up_rows = 1.0 * shape.heads * (shape.plain + shape.value);
  const double projections =
      ceiling(card, up_rows * static_cast<double>(bytes_of(up, shape.latent)),
              2 * up_rows * shape.latent * step.sequences * step.tokens);
  const double seen = attended(step, shape.index.heads > 0 ? shape.index.selected : step.context);
  const double read = std::min<double>(seen, step.context) * shape.row() * size_of(DType::kBF16);
  return projections +
         step.sequences *
             ceiling(card, read, 2 * seen * shape.heads * (shape.row() + shape.latent));
}

// Each sequence's state is read and written once. A token adds to it and reads from it at each
// rank, and in a prompt also attends to the rows of its chunk, masked ones included.
double recurrence_seconds(const Card& card, const RecurrentShape& shape, ModelledStep step) {
  double products = 2.0 * shape.head_dim * shape.state;
  if (step.tokens > 1) products += 1.0 * shape.chunk * shape.rank * (shape.state + shape.head_dim);
  const auto bytes = static_cast<double>(bytes_of(DType::kF32, shape.slot_floats()));
  return step.sequences *
         ceiling(card, 2 * bytes, 2 * products * shape.heads * shape.rank * step.tokens);
}

// The indexer reads every key, and attention only the chosen blocks.
double key_blocks_seconds(const Card& card, const KeyBlockShape& shape, ModelledStep step) {
  const int most = shape.selected * shape.block;
  const double seen = attended(step, most);
  const double read = std::min<double>(seen, step.context) * shape.kv_heads * shape.head_dim;
  double seconds = ceiling(card, 2 * read * kValueBytes, 4 * seen * shape.heads * shape.head_dim);
  if (step.context > most) {
    seconds += ceiling(card, kValueBytes * step.context * shape.index_dim,
                       2 * attended(step, step.context) * shape.kv_heads * shape.index_dim);
  }
  return step.sequences * seconds;
}

// A row is read once, as both key and value.
double pooled_seconds(const Card& card, const PooledShape& shape, ModelledStep step) {
  const bool listed = shape.index.heads > 0;
  double seen = 0;
  for (int i = 1; i <= step.tokens; ++i) seen += shape.rows_at(step.context - i, listed);
  const double read =
      std::min<double>(seen, shape.rows_at(step.context - 1, false) + step.tokens - 1);
  return step.sequences * ceiling(card, read * shape.head_dim * kValueBytes,
                                  4 * seen * shape.heads * shape.head_dim) +
         (listed ? indexer_seconds(card, shape.index, step, shape.rate) : 0);
}

// The streams are read and written once, and the projection is float32.
double streams_seconds(const Card& card, const StreamShape& shape, ModelledStep step) {
  const double values = 1.0 * shape.streams * shape.hidden;
  const double tokens = 1.0 * step.sequences * step.tokens;
  return ceiling(card, values * (shape.mixes() * size_of(DType::kF32) + 2 * tokens * kValueBytes),
                 2 * values * shape.mixes() * tokens);
}

}  // namespace

double mixers_seconds(const ModelSpec& spec, const Slice& slice, DType cache, const Card& card,
                      ModelledStep step) {
  const CacheLayout shapes = declare_caches(spec, slice.layout, slice.rank);
  const auto layers = static_cast<double>(spec.layers.size());
  if (shapes.recurrent) return layers * recurrence_seconds(card, *shapes.recurrent, step);
  double seconds = shapes.streams ? 2 * layers * streams_seconds(card, *shapes.streams, step) : 0;
  if (spec.pooled) {
    for (const PooledShape& shape : shapes.pooled) seconds += pooled_seconds(card, shape, step);
    return seconds;
  }
  if (const auto& shape = shapes.latent) {
    for (const LayerTensors& layer : manifest_of(spec).layers) {
      const LatentTensors& latent = layer.latent.value();
      seconds += latent_seconds(card, *shape, gpu_weight_type(latent.up.weight.dtype), step);
      if (latent.indexer) seconds += indexer_seconds(card, shape->index, step);
    }
    return seconds;
  }
  const auto queries = static_cast<double>(slice.layout.heads[slice.rank].size() * spec.head_dim);
  const auto key_bytes = static_cast<double>(
      bytes_of(cache, slice.layout.kv_heads[slice.rank].size() * spec.head_dim));
  for (const LayerSpec& layer : spec.layers) {
    seconds += layer.indexes ? key_blocks_seconds(card, shapes.key_blocks.value(), step)
                             : attention_seconds(card, queries, key_bytes, layer.window, step);
  }
  return seconds;
}

}  // namespace lockstep
