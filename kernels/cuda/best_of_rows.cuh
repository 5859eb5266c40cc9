#pragma once

#include "kernels/cuda/reduce.cuh"
#include "kernels/sampling_rule.h"

namespace lockstep {

// The highest rank_key() of one token's logits in a warp's accumulator, where lanes four apart hold
// the same token and each holds two ids. Ids from `ids` on do not count.
__device__ inline uint64_t best_of_rows(float first, int first_id, float second, int second_id,
                                        int ids) {
  const auto key = [ids](float logit, int id) -> unsigned long long {
    return id < ids ? rank_key(clean_logit(logit), id) : 0;
  };
  auto best = max(key(first, first_id), key(second, second_id));
#pragma unroll
  for (int distance = 4; distance < kWarp; distance *= 2) {
    best = max(best, __shfl_xor_sync(kAllLanes, best, distance));
  }
  return best;
}

}  // namespace lockstep
