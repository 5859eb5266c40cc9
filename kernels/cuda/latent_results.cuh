#pragma once

#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/values.cuh"

namespace lockstep {

// A warp stores 16 columns from `at`, in the row of each lane: its bf16 pairs of two neighbouring
// blocks of an accumulator. Lanes first trade pairs, so that one instruction fills a whole sector.
__device__ inline void store_sixteen(bf16* at, uint32_t first, uint32_t second, bool wanted) {
  const bool odd = threadIdx.x % 2 == 1;
  const uint32_t traded = __shfl_xor_sync(kAllLanes, odd ? first : second, 1);
  if (!wanted) return;
  *reinterpret_cast<uint2*>(at + threadIdx.x % 2 * 8 + threadIdx.x % 4 / 2 * 4) =
      odd ? uint2{traded, second} : uint2{first, traded};
}

}  // namespace lockstep
