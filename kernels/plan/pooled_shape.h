#pragma once

#include <algorithm>

#include "base/cache_group.h"
#include "kernels/plan/latent_shape.h"

namespace lockstep {

// The geometry of one layer of attention over a window and pooled rows, on one rank.
struct PooledShape {
  int heads = 0;
  int head_dim = 0;
  int rotary = 0;
  int window = 0;
  int rate = 0;  // 0: the layer has no pooled rows
  IndexShape index;

  // The most that a token at `position` attends to, with or without a list of pooled rows.
  constexpr int rows_at(int position, bool listed) const {
    const int pooled = rate > 0 ? pooled_rows_at(position, rate) : 0;
    return std::min(position + 1, window) + (listed ? std::min(pooled, index.selected) : pooled);
  }

  bool operator==(const PooledShape&) const = default;
};

}  // namespace lockstep
