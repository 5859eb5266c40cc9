#include "worker/engine/cache_reads.h"

#include <algorithm>

namespace lockstep {
namespace {

int selected_rows(const ModelSpec& spec, const LayerSpec& layer, CacheUse use) {
  if (use == CacheUse::kIndexKeys) return 0;
  if (spec.latent) return spec.latent->indexer.value_or(IndexerSpec{}).selected;
  if (!layer.indexes) return 0;
  if (spec.key_blocks) return spec.key_blocks->selected * spec.key_blocks->block;
  return use == CacheUse::kPooled ? spec.pooled.value().indexer.selected : 0;
}

}  // namespace

CacheReads::CacheReads(const ModelSpec& spec, const CacheLayout& layout, DType dtype)
    : state_bytes_(layout.state_bytes()) {
  for (size_t index = 0; index < layout.layers.size(); ++index) {
    const LayerSpec& layer = spec.layers[index];
    for (const PagedCache& cache : layout.layers[index]) {
      if (cache.use == CacheUse::kPoolInputs) continue;  // attention does not read them
      const bool pooled = layer.pooling > 0 && cache.use != CacheUse::kRows;
      const Kind kind{cache.window, pooled ? layer.pooling : 1,
                      selected_rows(spec, layer, cache.use)};
      auto known = std::ranges::find_if(kinds_, [&](const Kind& other) {
        return other.window == kind.window && other.rate == kind.rate &&
               other.selected == kind.selected;
      });
      if (known == kinds_.end()) known = kinds_.insert(known, kind);
      known->row_bytes +=
          bytes_of(dtype, pooled ? cache.columns : cache.page_values() / kPageTokens);
    }
  }
}

int64_t CacheReads::bytes(int position, int64_t tokens) const {
  if (tokens == 0) return 0;
  int64_t bytes = position > 0 ? state_bytes_ : 0;
  for (const Kind& kind : kinds_) {
    const int64_t rows = (position - first_visible(position, kind.window) + tokens) / kind.rate;
    bytes += (kind.selected > 0 ? std::min(rows, tokens * kind.selected) : rows) * kind.row_bytes;
  }
  return bytes;
}

}  // namespace lockstep
