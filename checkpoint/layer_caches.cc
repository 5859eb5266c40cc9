#include "checkpoint/layer_caches.h"

#include "base/cache_group.h"

namespace lockstep {
namespace {

// A pool that overlaps reads the tokens of the row before, too.
int pool_spans(const LayerSpec& layer) { return layer.indexes ? 2 : 1; }

std::vector<PagedCache> pooled_caches(const ModelSpec& spec, const LayerSpec& layer) {
  std::vector<PagedCache> caches{{CacheUse::kRows, layer.window, kPageTokens, spec.head_dim}};
  if (layer.pooling == 0) return caches;
  const int rows = pooled_rows_per_page(layer.pooling);
  caches.push_back({CacheUse::kPoolInputs, pool_spans(layer) * layer.pooling, kPageTokens,
                    pool_input_columns(spec, layer)});
  caches.push_back({CacheUse::kPooled, 0, rows, spec.head_dim});
  if (layer.indexes) {
    caches.push_back({CacheUse::kIndexKeys, 0, rows, spec.pooled.value().indexer.head_dim});
  }
  return caches;
}

}  // namespace

std::vector<PagedCache> paged_caches(const ModelSpec& spec, const LayerSpec& layer, int kv_heads) {
  if (spec.recurrent) return {};
  if (spec.pooled) return pooled_caches(spec, layer);
  std::vector<PagedCache> caches;
  const auto add = [&](CacheUse use, int heads, int columns) {
    caches.push_back({use, layer.window, heads * kPageTokens, columns});
  };
  if (spec.latent) {
    add(CacheUse::kRows, 1, spec.latent->latent + spec.latent->rotary);
    if (layer.indexes) add(CacheUse::kIndexKeys, 1, spec.latent->indexer.value().head_dim);
  } else {
    add(CacheUse::kKeys, kv_heads, spec.head_dim);
    add(CacheUse::kValues, kv_heads, spec.head_dim);
    if (layer.indexes) add(CacheUse::kIndexKeys, 1, spec.key_blocks.value().head_dim);
  }
  return caches;
}

int pool_input_columns(const ModelSpec& spec, const LayerSpec& layer) {
  if (layer.pooling == 0) return 0;
  const int index_columns = layer.indexes ? spec.pooled.value().indexer.head_dim : 0;
  return 2 * pool_spans(layer) * (spec.head_dim + index_columns);
}

int rotation_columns(const ModelSpec& spec) {
  const size_t pooled = spec.pooled ? spec.pooled->rope.inverse_frequencies.size() : 0;
  return static_cast<int>(2 * (spec.rope.inverse_frequencies.size() + pooled));
}

}  // namespace lockstep
