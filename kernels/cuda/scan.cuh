#pragma once

#include "kernels/cuda/reduce.cuh"

// Running sums of integers, in the order of the threads.

namespace lockstep {

struct RunningSum {
  int before = 0;  // of the earlier threads
  int total = 0;
};

// Includes the lane's own value.
__device__ inline unsigned scan_lanes(unsigned value) {
#pragma unroll
  for (unsigned distance = 1; distance < kWarp; distance *= 2) {
    const unsigned earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (threadIdx.x % kWarp >= distance) value += earlier;
  }
  return value;
}

// Over a block of whole warps, of the value that each has in its last lane. It is also a barrier.
__device__ inline RunningSum scan_warps(int value) {
  __shared__ int of_warp[kWarp];
  const unsigned lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  __syncthreads();  // the previous call may still be reading
  if (lane == kWarp - 1) of_warp[warp] = value;
  __syncthreads();
  const int theirs = lane < blockDim.x / kWarp ? of_warp[lane] : 0;
  return {__reduce_add_sync(kAllLanes, lane < warp ? theirs : 0),
          __reduce_add_sync(kAllLanes, theirs)};
}

// Likewise, of every thread's value.
__device__ inline RunningSum scan_block(int value) {
  const int through = static_cast<int>(scan_lanes(value));
  const RunningSum warps = scan_warps(through);
  return {warps.before + through - value, warps.total};
}

}  // namespace lockstep
