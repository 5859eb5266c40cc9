#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "checkpoint/shard_layout.h"
#include "kernels/ops.h"
#include "kernels/plan/latent_shape.h"
#include "kernels/plan/recurrent_shape.h"
#include "worker/model/arena.h"

namespace lockstep {

// Layers that declare the same cache share a group, and so a page table.
struct CacheLayout {
  std::vector<AttentionShape> groups;
  std::vector<int> group_of_layer;
  // With latent attention there is one group, of one KV head as wide as a cached row. A position
  // has that row in each layer, and an index key in each that is `indexed`.
  std::optional<LatentShape> latent;
  std::vector<bool> indexed;
  // A recurrent model has no groups. A sequence has one slot of state in each of its layers.
  std::optional<RecurrentShape> recurrent;
  int recurrent_layers = 0;

  // Of one slot, over all layers.
  int64_t state_bytes() const {
    return recurrent ? recurrent_layers * bytes_of(DType::kF32, recurrent->slot_floats()) : 0;
  }

  // The widths of a layer's two tensors: keys and values, or latents and any index keys.
  std::array<int, 2> columns(int layer) const;

  // Of one page, over all the group's layers.
  int64_t page_bytes(int group, DType dtype) const;
};

// `spec` has latent attention.
LatentShape latent_shape(const ModelSpec& spec, const ShardLayout& layout, int rank);

CacheLayout declare_caches(const ModelSpec& spec, const ShardLayout& layout, int rank);

struct LayerCache {
  int group = 0;
  AttentionShape shape;
  KvCache kv;
  Tensor latents, index_keys;  // in its place, with latent attention
  Tensor states;               // likewise, as in Recurrence
};

// The state that positions add to a model.
struct Caches {
  std::vector<LayerCache> layers;
  ConstTensor rotations;  // as in RopeCache
};

Result<std::vector<LayerCache>> allocate_caches(const CacheLayout& layout,
                                                std::span<const CacheGroup> groups, DType dtype,
                                                Arena& arena);

// In its place, for a recurrent model.
Result<std::vector<LayerCache>> allocate_states(const CacheLayout& layout, int slots, Arena& arena);

Result<ConstTensor> upload_rotations(const RopeSpec& rope, int positions, Backend& backend,
                                     Arena& arena);

}  // namespace lockstep
