#include "worker/model/caches.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "checkpoint/recurrent_shard.h"

namespace lockstep {

std::array<int, 2> CacheLayout::columns(int layer) const {
  const int width = groups[group_of_layer[layer]].head_dim;
  if (!latent) return {width, width};
  return {width, indexed[layer] ? latent->index.head_dim : 0};
}

int64_t CacheLayout::page_bytes(int group, DType dtype) const {
  int64_t row = 0;
  for (int layer = 0; layer < std::ssize(group_of_layer); ++layer) {
    if (group_of_layer[layer] == group) row += columns(layer)[0] + columns(layer)[1];
  }
  return row * groups[group].kv_heads * kPageTokens * size_of(dtype);
}

LatentShape latent_shape(const ModelSpec& spec, const ShardLayout& layout, int rank) {
  const LatentSpec& sizes = spec.latent.value();
  const IndexerSpec indexer = sizes.indexer.value_or(IndexerSpec{});
  return {.heads = static_cast<int>(layout.heads[rank].size()),
          .latent = sizes.latent,
          .rotary = sizes.rotary,
          .plain = sizes.plain,
          .value = spec.head_dim,
          .index = {indexer.heads, indexer.head_dim, indexer.selected}};
}

CacheLayout declare_caches(const ModelSpec& spec, const ShardLayout& layout, int rank) {
  if (spec.recurrent) {
    return {.recurrent = recurrent_shape(spec, layout.heads[rank]),
            .recurrent_layers = static_cast<int>(spec.layers.size())};
  }
  CacheLayout caches;
  if (spec.latent) caches.latent = latent_shape(spec, layout, rank);
  for (const LayerSpec& layer : spec.layers) {
    const auto known = std::ranges::find(caches.groups, layer.window, &AttentionShape::window);
    caches.group_of_layer.push_back(static_cast<int>(known - caches.groups.begin()));
    caches.indexed.push_back(layer.indexes);
    if (known != caches.groups.end()) continue;
    caches.groups.push_back({.heads = static_cast<int>(layout.heads[rank].size()),
                             .kv_heads = static_cast<int>(layout.kv_heads[rank].size()),
                             .head_dim = caches.latent ? caches.latent->row() : spec.head_dim,
                             .window = layer.window});
  }
  return caches;
}

Result<std::vector<LayerCache>> allocate_caches(const CacheLayout& layout,
                                                std::span<const CacheGroup> groups, DType dtype,
                                                Arena& arena) {
  constexpr int kAlignment = 256;  // as in Buffer
  const auto rows_of = [&](int group) {
    return groups[group].pages * layout.groups[group].kv_heads * kPageTokens;
  };
  const auto tensor_bytes = [&](int group, int columns) {
    return round_up(rows_of(group) * bytes_of(dtype, columns), kAlignment);
  };
  // One allocation, since a GPU's driver rounds each up to 2 MiB that no budget counts.
  int64_t bytes = 0;
  for (int layer = 0; const int group : layout.group_of_layer) {
    for (const int columns : layout.columns(layer++)) bytes += tensor_bytes(group, columns);
  }
  LS_ASSIGN(std::byte * next, arena.array<std::byte>(bytes));
  const auto take = [&](int group, int columns) {
    if (columns == 0) return Tensor();
    std::byte* const data = std::exchange(next, next + tensor_bytes(group, columns));
    return Tensor{data, dtype, rows_of(group), columns, columns};
  };

  std::vector<LayerCache> layers;
  for (const int group : layout.group_of_layer) {
    const auto [first, second] = layout.columns(static_cast<int>(layers.size()));
    LayerCache& layer = layers.emplace_back(LayerCache{group, layout.groups[group]});
    (layout.latent ? layer.latents : layer.kv.keys) = take(group, first);
    (layout.latent ? layer.index_keys : layer.kv.values) = take(group, second);
  }
  return layers;
}

Result<std::vector<LayerCache>> allocate_states(const CacheLayout& layout, int slots,
                                                Arena& arena) {
  const auto columns = static_cast<int>(layout.recurrent.value().slot_floats());
  LS_ASSIGN(const Tensor all, arena.dense(DType::kF32, layout.recurrent_layers * slots, columns));
  std::vector<LayerCache> layers;
  for (int layer = 0; layer < layout.recurrent_layers; ++layer) {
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
