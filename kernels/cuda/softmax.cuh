#pragma once

#include <cmath>

#include "kernels/cuda/ptx/math.cuh"

// Online softmax in base 2. A state is (m, l, O): the largest scaled score so far, the sum of
// 2^(score - m), and the values weighted likewise. The empty state is (-inf, 0, 0).

namespace lockstep {

// What to subtract from scores. With nothing seen yet any finite number does, and avoids inf - inf.
__device__ inline float softmax_shift(float m) { return m == -INFINITY ? 0.0f : m; }

// The one way in which two states combine, the earlier keys first. Apply it to l and to each
// element of O. Merging with an empty state has weights of exactly 1 and 0, and so changes no bit.
struct SoftmaxMerge {
  float m, earlier_weight, later_weight;

  __device__ float operator()(float earlier, float later) const {
    return fmaf(earlier, earlier_weight, later * later_weight);
  }
};

__device__ inline SoftmaxMerge softmax_merge(float earlier_m, float later_m) {
  const float m = fmaxf(earlier_m, later_m);
  return {m, ptx::exp2(earlier_m - softmax_shift(m)), ptx::exp2(later_m - softmax_shift(m))};
}

// Turns elements of O into the output's. The sign of a zero sum could depend on masked keys, so it
// is dropped.
struct SoftmaxOutput {
  float factor;

  __device__ float operator()(float o) const { return fmaf(o, factor, 0.0f); }
};

__device__ inline SoftmaxOutput softmax_output(float l, float value_scale) {
  return {__frcp_rn(l) * value_scale};
}

}  // namespace lockstep
