#pragma once

#include <optional>
#include <span>
#include <vector>

#include "checkpoint/layer_caches.h"
#include "checkpoint/shard_layout.h"
#include "kernels/key_block_ops.h"
#include "kernels/plan/recurrent_shape.h"
#include "kernels/pooled_ops.h"
#include "kernels/stream_ops.h"
#include "worker/model/arena.h"

namespace lockstep {

// How the layers of a group find its pages. Both can hold.
struct GroupAccess {
  bool planned = false;  // by an AttentionPlan
  bool listed = false;   // by TokenPages, or with a window, WindowPages
};

// Caches that have the same window share a group, and so a page table.
struct CacheLayout {
  std::vector<AttentionShape> groups;  // but for the window, of use only where it is planned
  std::vector<GroupAccess> access;
  std::vector<std::vector<PagedCache>> layers;

  // The geometry of whatever the model has beside plain attention.
  std::optional<LatentShape> latent;
  std::optional<KeyBlockShape> key_blocks;
  std::vector<PooledShape> pooled;  // for each layer
  std::optional<StreamShape> streams;
  // A recurrent model has no groups. A sequence has one slot of state in each of its layers.
  std::optional<RecurrentShape> recurrent;

  // Of one slot, over all layers.
  int64_t state_bytes() const {
    return recurrent ? std::ssize(layers) * bytes_of(DType::kF32, recurrent->slot_floats()) : 0;
  }

  int group_of(const PagedCache& cache) const;

  // Of one page, over all the group's caches.
  int64_t page_bytes(int group, DType dtype) const;
};

CacheLayout declare_caches(const ModelSpec& spec, const ShardLayout& layout, int rank);

// A layer has only those tensors that paged_caches() names.
struct LayerCache {
  int group = 0;  // of the first of them
  AttentionShape shape;
  KvCache kv;
  Tensor rows, index_keys;
  Tensor pool_inputs, pooled;
  int inputs_group = 0;
  int pooled_group = 0;
  Tensor states;  // in their place, as in Recurrence
};

// The state that positions add to a model.
struct Caches {
  std::vector<LayerCache> layers;
  ConstTensor rotations;         // as in RopeCache
  ConstTensor pooled_rotations;  // in their place, for layers that pool
};

Result<std::vector<LayerCache>> allocate_caches(const CacheLayout& layout,
                                                std::span<const CacheGroup> groups, DType dtype,
                                                Arena& arena);

// In its place, for a recurrent model.
Result<std::vector<LayerCache>> allocate_states(const CacheLayout& layout, int slots, Arena& arena);

Result<ConstTensor> upload_rotations(const RopeSpec& rope, int positions, Backend& backend,
                                     Arena& arena);

}  // namespace lockstep
