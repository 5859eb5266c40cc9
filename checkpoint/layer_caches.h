#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/model_spec.h"

namespace lockstep {

enum class CacheUse : uint8_t {
  kKeys,
  kValues,
  kRows,  // that all heads share: latents, or the window of pooled attention
  kIndexKeys,
  kPoolInputs,
  kPooled,
};

// One paged tensor of one layer on one rank. All that have the same window form a CacheGroup.
struct PagedCache {
  CacheUse use = CacheUse::kKeys;
  int window = 0;
  int page_rows = 0;
  int columns = 0;

  int64_t page_values() const { return int64_t{page_rows} * columns; }
};

// The first is the one that attention always reads. A recurrent layer has none.
std::vector<PagedCache> paged_caches(const ModelSpec& spec, const LayerSpec& layer, int kv_heads);

// What a token gives to a layer's pools: values and then gates, for attention and for any indexer.
int pool_input_columns(const ModelSpec& spec, const LayerSpec& layer);

// The floats that each position has in the tables of rotations.
int rotation_columns(const ModelSpec& spec);

}  // namespace lockstep
