#pragma once

#include "base/cache_group.h"

namespace lockstep {

// base/cache_group.h's arithmetic of pooled rows, without divisions, for a power of two.
struct PoolRate {
  int shift = 0;

  __device__ static PoolRate of(int rate) { return {__ffs(rate) - 1}; }

  __device__ int rows_at(int position) const { return (position + 1) >> shift; }
  __device__ int last_position(int row) const { return ((row + 1) << shift) - 1; }

  // `page` is that of the row's last position.
  __device__ int slot(PageId page, int row) const {
    const int each = max(kPageTokens >> shift, 1);
    return page * each + (row & (each - 1));
  }
};

}  // namespace lockstep
