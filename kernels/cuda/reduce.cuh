#pragma once

// Reductions with a fixed tree. Every thread that takes part gets the same result.

namespace lockstep {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffffu;

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

// Over each aligned run of kLanes lanes.
template <int kLanes = kWarp, class T, class Op>
__device__ inline T reduce_lanes(T value, Op op) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    value = op(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Over a block of whole warps. Zero must be neutral for `op`.
template <class T, class Op>
__device__ inline T reduce_block(T value, Op op) {
  __shared__ T of_warp[kWarp];
  const int lane = threadIdx.x % kWarp;
  value = reduce_lanes(value, op);
  __syncthreads();  // the previous call may still be reading
  if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return reduce_lanes(lane < blockDim.x / kWarp ? of_warp[lane] : T{}, op);
}

}  // namespace lockstep
