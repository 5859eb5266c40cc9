#include "worker/model/caches.h"

#include <algorithm>
#include <cmath>

namespace lockstep {

int64_t CacheLayout::page_bytes(int group, DType dtype) const {
  const AttentionShape& shape = groups[group];
  return std::ranges::count(group_of_layer, group) * 2 * shape.kv_heads * kPageTokens *
         shape.head_dim * size_of(dtype);
}

CacheLayout declare_caches(const ModelSpec& spec, const ShardLayout& layout, int rank) {
  CacheLayout caches;
  for (const LayerSpec& layer : spec.layers) {
    const auto known = std::ranges::find(caches.groups, layer.window, &AttentionShape::window);
    caches.group_of_layer.push_back(static_cast<int>(known - caches.groups.begin()));
    if (known != caches.groups.end()) continue;
    caches.groups.push_back({.heads = static_cast<int>(layout.heads[rank].size()),
                             .kv_heads = static_cast<int>(layout.kv_heads[rank].size()),
                             .head_dim = spec.head_dim,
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
  const auto half_bytes = [&](int group) {
    return round_up(rows_of(group) * bytes_of(dtype, layout.groups[group].head_dim), kAlignment);
  };
  // One allocation, since a GPU's driver rounds each up to 2 MiB that no budget counts.
  int64_t bytes = 0;
  for (const int group : layout.group_of_layer) bytes += 2 * half_bytes(group);
  LS_ASSIGN(std::byte * next, arena.array<std::byte>(bytes));

  std::vector<LayerCache> layers;
  for (const int group : layout.group_of_layer) {
    LayerCache& layer = layers.emplace_back(LayerCache{group, layout.groups[group]});
    for (Tensor* half : {&layer.kv.keys, &layer.kv.values}) {
      *half = {next, dtype, rows_of(group), layer.shape.head_dim, layer.shape.head_dim};
      next += half_bytes(group);
    }
  }
  return layers;
}

Result<ConstTensor> upload_rotations(const RopeSpec& rope, int positions, Backend& backend,
                                     Arena& arena) {
  constexpr int kRowsAtOnce = 8192;
  const int half = static_cast<int>(rope.inverse_frequencies.size());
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
