#include "worker/model/caches.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "checkpoint/recurrent_shard.h"

namespace lockstep {
namespace {

IndexShape index_shape(const IndexerSpec& indexer) {
  return {indexer.heads, indexer.head_dim, indexer.selected};
}

void declare_shapes(const ModelSpec& spec, const AttentionShape& own, CacheLayout& caches) {
  if (const auto& sizes = spec.latent) {
    caches.latent = {.heads = own.heads,
                     .latent = sizes->latent,
                     .rotary = sizes->rotary,
                     .plain = sizes->plain,
                     .value = spec.head_dim,
                     .index = index_shape(sizes->indexer.value_or(IndexerSpec{}))};
  }
  if (const auto& sizes = spec.key_blocks) {
    caches.key_blocks = {.heads = own.heads,
                         .kv_heads = own.kv_heads,
                         .head_dim = spec.head_dim,
                         .index_dim = sizes->head_dim,
                         .block = sizes->block,
                         .selected = sizes->selected,
                         .local = sizes->local};
  }
  if (const auto& sizes = spec.streams) {
    caches.streams = {sizes->count, spec.hidden_size, sizes->iterations};
  }
  if (!spec.pooled) return;
  for (const LayerSpec& layer : spec.layers) {
    caches.pooled.push_back(
        {.heads = own.heads,
         .head_dim = spec.head_dim,
         .rotary = spec.pooled->rotary,
         .window = layer.window,
         .rate = layer.pooling,
         .index = layer.indexes ? index_shape(spec.pooled->indexer) : IndexShape{}});
  }
}

void place(LayerCache& layer, CacheUse use, int group, Tensor tensor) {
  switch (use) {
    case CacheUse::kKeys:
      layer.kv.keys = tensor;
      break;
    case CacheUse::kValues:
      layer.kv.values = tensor;
      break;
    case CacheUse::kRows:
      layer.rows = tensor;
      break;
    case CacheUse::kIndexKeys:
      layer.index_keys = tensor;
      break;
    case CacheUse::kPoolInputs:
      layer.pool_inputs = tensor;
      layer.inputs_group = group;
      break;
    case CacheUse::kPooled:
      layer.pooled = tensor;
      layer.pooled_group = group;
      break;
  }
}

}  // namespace

int CacheLayout::group_of(const PagedCache& cache) const {
  return static_cast<int>(std::ranges::find(groups, cache.window, &AttentionShape::window) -
                          groups.begin());
}

int64_t CacheLayout::page_bytes(int group, DType dtype) const {
  int64_t values = 0;
  for (const PagedCache& cache : std::views::join(layers)) {
    if (cache.window == groups[group].window) values += cache.page_values();
  }
  return values * size_of(dtype);
}

CacheLayout declare_caches(const ModelSpec& spec, const ShardLayout& layout, int rank) {
  AttentionShape own{.heads = static_cast<int>(layout.heads[rank].size()),
                     .kv_heads = static_cast<int>(layout.kv_heads[rank].size()),
                     .head_dim = spec.head_dim};
  CacheLayout caches;
  if (spec.recurrent) caches.recurrent = recurrent_shape(spec, layout.heads[rank]);
  declare_shapes(spec, own, caches);
  for (const LayerSpec& layer : spec.layers) {
    const bool planned = !spec.latent && !spec.pooled && !layer.indexes;
    for (const PagedCache& cache :
         caches.layers.emplace_back(paged_caches(spec, layer, own.kv_heads))) {
      const int group = caches.group_of(cache);
      if (group == std::ssize(caches.groups)) {
        own.window = cache.window;
        caches.groups.push_back(own);
        caches.access.emplace_back();
      }
      (planned ? caches.access[group].planned : caches.access[group].listed) = true;
    }
  }
  return caches;
}

Result<std::vector<LayerCache>> allocate_caches(const CacheLayout& layout,
                                                std::span<const CacheGroup> groups, DType dtype,
                                                Arena& arena) {
  constexpr int kAlignment = 256;  // as in Buffer
  const auto rows_of = [&](const PagedCache& cache) {
    return groups[layout.group_of(cache)].pages * cache.page_rows;
  };
  const auto tensor_bytes = [&](const PagedCache& cache) {
    return round_up(rows_of(cache) * bytes_of(dtype, cache.columns), kAlignment);
  };
  // One allocation, since a GPU's driver rounds each up to 2 MiB that no budget counts.
  int64_t bytes = 0;
  for (const PagedCache& cache : std::views::join(layout.layers)) bytes += tensor_bytes(cache);
  LS_ASSIGN(std::byte * next, arena.array<std::byte>(bytes));

  std::vector<LayerCache> layers;
  for (const std::vector<PagedCache>& caches : layout.layers) {
    const int first = layout.group_of(caches.front());
    LayerCache& layer = layers.emplace_back(LayerCache{first, layout.groups[first]});
    for (const PagedCache& cache : caches) {
      std::byte* const data = std::exchange(next, next + tensor_bytes(cache));
      place(layer, cache.use, layout.group_of(cache),
            {data, dtype, rows_of(cache), cache.columns, cache.columns});
    }
  }
  return layers;
}

Result<std::vector<LayerCache>> allocate_states(const CacheLayout& layout, int slots,
                                                Arena& arena) {
  const auto columns = static_cast<int>(layout.recurrent.value().slot_floats());
  const auto count = static_cast<int>(layout.layers.size());
  LS_ASSIGN(const Tensor all, arena.dense(DType::kF32, count * slots, columns));
  std::vector<LayerCache> layers;
  for (int layer = 0; layer < count; ++layer) {
    layers.push_back({.states = all.slice_rows(Range{layer, layer + 1}.scaled(slots))});
  }
  return layers;
}

Result<ConstTensor> upload_rotations(const RopeSpec& rope, int positions, Backend& backend,
                                     Arena& arena) {
  constexpr int kRowsAtOnce = 8192;
  const int half = static_cast<int>(rope.inverse_frequencies.size());
  if (half == 0) return ConstTensor();
  LS_ASSIGN(const Tensor table, arena.dense(DType::kF32, positions, 2 * half));
  std::vector<float> values(static_cast<size_t>(kRowsAtOnce) * 2 * half);
  for (int first = 0; first < positions; first += kRowsAtOnce) {
    const int rows = std::min(kRowsAtOnce, positions - first);
    for (int row = 0; row < rows; ++row) {
      float* const out = &values[static_cast<size_t>(row) * 2 * half];
      for (int i = 0; i < half; ++i) {
        // The angle rounds to float as it did in training. Its cosine is taken in double, so that
        // the last bit does not depend on the host's mathematics library.
        const double angle = static_cast<float>(first + row) * rope.inverse_frequencies[i];
        out[i] = static_cast<float>(std::cos(angle)) * rope.amplitude;
        out[half + i] = static_cast<float>(std::sin(angle)) * rope.amplitude;
      }
    }
    backend.copy(table.row<float>(first), values.data(), rows * table.stride * sizeof(float));
    LS_TRY(backend.finish());
  }
  return table;
}

}  // namespace lockstep
