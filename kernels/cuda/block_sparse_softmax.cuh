#pragma once

// The arithmetic between the two products of a step, with a lane's share as in attention_tile.cuh.
// A state's m follows the largest score only once that has outgrown it by kSparseSlack, so O is
// seldom rescaled. A row's bits still depend on nothing but its own scores.

#include "kernels/cuda/attention_tile.cuh"

namespace lockstep {

inline constexpr float kSparseSlack = 8;  // weights reach 2 to this power

// What each of a lane's two rows of O has yet to be multiplied by.
struct RowDecay {
  float factors[2];
};

// Turns scores into unrounded weights, and brings m and l up to date. O may be in use meanwhile.
template <int kDim, int kBlocks>
__device__ inline RowDecay weigh_scores(AttentionState<2, kDim>& state, float (&scores)[kBlocks][4],
                                        float scale) {
  RowDecay decay;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    float highest[2];  // two, to shorten the chain
#pragma unroll
    for (int i = 0; i < kBlocks * 2; ++i) {
      const float score = scores[i / 2][2 * row + i % 2];
      highest[i % 2] = i < 2 ? score : fmaxf(highest[i % 2], score);
    }
    const float top = reduce_lanes<4>(fmaxf(highest[0], highest[1]), Max{}) * scale;
    const bool outgrown = top > state.m[row] + kSparseSlack;
    decay.factors[row] = ptx::exp2(outgrown ? state.m[row] - top : 0.0f);
    if (outgrown) state.m[row] = top;
  }
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float shift = softmax_shift(state.m[row]);
    float sums[2];
#pragma unroll
    for (int i = 0; i < kBlocks * 2; ++i) {
      float& score = scores[i / 2][2 * row + i % 2];
      score = ptx::exp2(fmaf(score, scale, -shift));
      sums[i % 2] = i < 2 ? score : sums[i % 2] + score;
    }
    state.l[row] = fmaf(state.l[row], decay.factors[row], sums[0] + sums[1]);
  }
  return decay;
}

template <int kBlocks>
__device__ inline void apply_decay(float (&o)[kBlocks][4], RowDecay decay) {
  if (__all_sync(kAllLanes, decay.factors[0] == 1 && decay.factors[1] == 1)) return;
#pragma unroll
  for (int i = 0; i < kBlocks * 4; ++i) o[i / 4][i % 4] *= decay.factors[i % 4 / 2];
}

// Rounds the weights, as the left operand of each 16 keys.
template <int kSteps>
__device__ inline void round_weights(uint32_t (&rounded)[kSteps][4],
                                     const float (&weights)[2 * kSteps][4]) {
#pragma unroll
  for (int i = 0; i < kSteps * 4; ++i) {
    rounded[i / 4][i % 4] = pack(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
  }
}

// A row that saw no key gets zeros.
__device__ inline SoftmaxOutput output_or_zeros(float l) {
  return softmax_output(l == 0 ? 1.0f : l, 1);
}

}  // namespace lockstep
