#pragma once

// The arithmetic of latent attention around its two products. Every kernel is made of these calls,
// which is why they all give the same bits.
//
// A lane holds parts of two heads, lane / 4 and lane / 4 + 8: the rows of an accumulator. A step is
// 16 of a tile's rows.

#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/cuda/values.cuh"
#include "kernels/plan/latent_tiling.h"

namespace lockstep {

inline constexpr int kLatentSteps = kLatentTile / 16;

// The softmax state of a lane's heads, over 8 * kBlocks dimensions of the latent.
template <int kBlocks>
struct LatentState {
  float m[2] = {-INFINITY, -INFINITY};
  float l[2] = {};  // within a segment, only this lane's share of the head's sum
  float o[kBlocks][4] = {};
};

// Turns scores into powers of 2, hides those whose rows have negative `slots`, and returns the
// lane's highest for each head.
template <int kBlocks>
__device__ inline float2 scale_scores(float (&scores)[kBlocks][4], const int32_t* slots,
                                      float scale) {
  float highest[2] = {-INFINITY, -INFINITY};
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    const int2 own = reinterpret_cast<const int2*>(slots)[block * 4 + threadIdx.x % 4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      scores[block][i] = (i % 2 == 0 ? own.x : own.y) < 0 ? -INFINITY : scores[block][i] * scale;
      highest[i / 2] = fmaxf(highest[i / 2], scores[block][i]);
    }
  }
  return {highest[0], highest[1]};
}

// Rescales the state to the maximum of its own and of a whole tile's.
template <int kBlocks>
__device__ inline void raise_maximum(LatentState<kBlocks>& state, float2 highest) {
#pragma unroll
  for (int head = 0; head < 2; ++head) {
    const float m = fmaxf(state.m[head], reduce_lanes<4>(head == 0 ? highest.x : highest.y, Max{}));
    const float decay = ptx::exp2(state.m[head] - softmax_shift(m));
    state.m[head] = m;
    state.l[head] *= decay;
#pragma unroll
    for (auto& block : state.o) {
      block[2 * head] *= decay;
      block[2 * head + 1] *= decay;
    }
  }
}

// Makes a step's weights, as an operand, from its two blocks of scores. Returns the lane's sums of
// them before rounding, which are added to l step by step.
__device__ inline float2 exponentiate_step(uint32_t (&weights)[4], const float (&first)[4],
                                           const float (&second)[4], const float (&m)[2]) {
  float sums[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int head = i % 2;
    const float(&scores)[4] = i < 2 ? first : second;
    const float low = ptx::exp2(scores[2 * head] - softmax_shift(m[head]));
    const float high = ptx::exp2(scores[2 * head + 1] - softmax_shift(m[head]));
    sums[i] = low + high;
    weights[i] = pack(low, high);
  }
  return {sums[0] + sums[2], sums[1] + sums[3]};
}

template <int kBlocks>
__device__ inline void add_step_sums(LatentState<kBlocks>& state, float2 sums) {
  state.l[0] += sums.x;
  state.l[1] += sums.y;
}

// A head without rows gets zeros.
__device__ inline SoftmaxOutput latent_output(float l) {
  return l == 0 ? SoftmaxOutput{0} : softmax_output(l, 1);
}

// The merged state of a task's finished segments. The first kHeld blocks of O are in registers, and
// the rest are parked in global memory, where only this thread touches them.
template <int kBlocks, int kHeld>
class LatentTotal {
 public:
  // Replaces a finished segment with the merged state of all so far. `parked` is null while the
  // total is empty, when merging changes no bit of O.
  __device__ void merge_into(LatentState<kBlocks>& segment, const float4* parked) const {
    const SoftmaxMerge merges[] = {softmax_merge(held_.m[0], segment.m[0]),
                                   softmax_merge(held_.m[1], segment.m[1])};
#pragma unroll
    for (int head = 0; head < 2; ++head) {
      segment.m[head] = merges[head].m;
      segment.l[head] = merges[head](held_.l[head], reduce_lanes<4>(segment.l[head], Sum{}));
    }
#pragma unroll
    for (int i = 0; i < 4 * kHeld; ++i) {
      float& o = segment.o[i / 4][i % 4];
      o = merges[i % 4 / 2](held_.o[i / 4][i % 4], o);
    }
    // That has freed the registers for all of these loads to be on their way at once.
    if (!parked) return;
#pragma unroll
    for (int block = kHeld; block < kBlocks; ++block) {
      const float4 earlier = __ldcg(parked + (block - kHeld) * kLatentThreads);
      float(&o)[4] = segment.o[block];
      o[0] = merges[0](earlier.x, o[0]);
      o[1] = merges[0](earlier.y, o[1]);
      o[2] = merges[1](earlier.z, o[2]);
      o[3] = merges[1](earlier.w, o[3]);
    }
  }

  __device__ void keep(const LatentState<kBlocks>& merged, float4* parked) {
#pragma unroll
    for (int head = 0; head < 2; ++head) {
      held_.m[head] = merged.m[head];
      held_.l[head] = merged.l[head];
    }
#pragma unroll
    for (int i = 0; i < 4 * kHeld; ++i) held_.o[i / 4][i % 4] = merged.o[i / 4][i % 4];
#pragma unroll
    for (int block = kHeld; block < kBlocks; ++block) {
      const float(&o)[4] = merged.o[block];
      __stcg(parked + (block - kHeld) * kLatentThreads, float4{o[0], o[1], o[2], o[3]});
    }
  }

 private:
  LatentState<kHeld> held_;
};

}  // namespace lockstep
