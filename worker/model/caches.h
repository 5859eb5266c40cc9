#pragma once

#include <span>
#include <vector>

#include "checkpoint/shard_layout.h"
#include "kernels/ops.h"
#include "worker/model/arena.h"

namespace lockstep {

// Layers that declare the same cache share a group, and so a page table.
struct CacheLayout {
  std::vector<AttentionShape> groups;
  std::vector<int> group_of_layer;

  // Of one page, over all the group's layers.
  int64_t page_bytes(int group, DType dtype) const;
};

CacheLayout declare_caches(const ModelSpec& spec, const ShardLayout& layout, int rank);

struct LayerCache {
  int group = 0;
  AttentionShape shape;
  KvCache kv;
};

// The state that positions add to a model.
struct Caches {
  std::vector<LayerCache> layers;
  ConstTensor rotations;  // as in RopeCache
};

Result<std::vector<LayerCache>> allocate_caches(const CacheLayout& layout,
                                                std::span<const CacheGroup> groups, DType dtype,
                                                Arena& arena);

Result<ConstTensor> upload_rotations(const RopeSpec& rope, int positions, Backend& backend,
                                     Arena& arena);

}  // namespace lockstep
