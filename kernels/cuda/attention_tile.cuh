#pragma once

// The arithmetic between attention's two products, on one tile of keys. Every kernel is made of
// these calls, which is why they all give the same bits.
//
// A lane holds parts of two queries, lane / 4 and lane / 4 + 8: the rows of an accumulator. Where
// kRows is 1, only the first is in use.

#include "kernels/cuda/attention_format.cuh"
#include "kernels/cuda/softmax.cuh"

namespace lockstep {

inline constexpr int kScoreBlocks = kKeyTile / 8;
inline constexpr int kWeightSteps = kKeyTile / 16;

using Scores = float[kScoreBlocks][4];

// The softmax state of a lane's queries, over kOut of the output's dimensions.
template <int kRows, int kOut>
struct AttentionState {
  float m[kRows];
  float l[kRows] = {};  // within a segment, only this lane's share of the row's sum
  float o[kOut / 8][4] = {};

  __device__ AttentionState() {
#pragma unroll
    for (float& highest : m) highest = -INFINITY;
  }
};

// Hides the keys from `start` on that the queries at `positions` may not see.
template <int kRows, int kBlocks>
__device__ inline void mask(float (&scores)[kBlocks][4], const int (&positions)[kRows], int window,
                            int start) {
  // Positions rise with the row.
  const bool whole = start >= first_visible(positions[kRows - 1], window) &&
                     start + kBlocks * 8 - 1 <= positions[0];
  if (__all_sync(kAllLanes, whole)) return;
  const int own = start + threadIdx.x % 4 * 2;
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const int first = first_visible(positions[row], window) - own;
    const int last = positions[row] - own;
#pragma unroll
    for (int i = 0; i < kBlocks * 2; ++i) {
      const int key = i / 2 * 8 + i % 2;
      if (key < first || key > last) scores[i / 2][2 * row + i % 2] = -INFINITY;
    }
  }
}

// Rescales the state to the maximum of its own and of these scores. `scale` turns a score into a
// power of 2.
template <int kRows, int kOut>
__device__ inline void raise_maximum(AttentionState<kRows, kOut>& state, const Scores& scores,
                                     float scale) {
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    float highest[4];  // several, to shorten the chain
#pragma unroll
    for (int i = 0; i < kScoreBlocks * 2; ++i) {
      const float score = scores[i / 2][2 * row + i % 2];
      highest[i % 4] = i < 4 ? score : fmaxf(highest[i % 4], score);
    }
    const float own = fmaxf(fmaxf(highest[0], highest[1]), fmaxf(highest[2], highest[3]));
    const float m = fmaxf(state.m[row], reduce_lanes<4>(own, Max{}) * scale);
    const float decay = ptx::exp2(state.m[row] - softmax_shift(m));
    state.m[row] = m;
    state.l[row] *= decay;
#pragma unroll
    for (auto& block : state.o) {
      block[2 * row] *= decay;
      block[2 * row + 1] *= decay;
    }
  }
}

// Makes the weights of keys 16 * step onwards, as an operand, and adds them unrounded to l.
template <class F, int kRows, int kOut>
__device__ inline void exponentiate(uint32_t (&weights)[4], AttentionState<kRows, kOut>& state,
                                    const Scores& scores, int step, float scale) {
  if constexpr (kRows == 1) weights[1] = weights[3] = 0;
#pragma unroll
  for (int i = 0; i < 2 * kRows; ++i) {
    const int row = i % kRows, half = i / kRows;
    const float shift = softmax_shift(state.m[row]);
    const float low = ptx::exp2(fmaf(scores[2 * step + half][2 * row], scale, -shift));
    const float high = ptx::exp2(fmaf(scores[2 * step + half][2 * row + 1], scale, -shift));
    state.l[row] += low + high;
    weights[2 * half + row] = F::round_weights(low, high);
  }
}

// Merges a finished segment into `total`, and empties its m and l. The caller empties its O.
template <int kRows, int kOut>
__device__ inline void close_segment(AttentionState<kRows, kOut>& total,
                                     AttentionState<kRows, kOut>& segment) {
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const SoftmaxMerge merge = softmax_merge(total.m[row], segment.m[row]);
    total.m[row] = merge.m;
    total.l[row] = merge(total.l[row], reduce_lanes<4>(segment.l[row], Sum{}));
#pragma unroll
    for (int block = 0; block < kOut / 8; ++block) {
#pragma unroll
      for (int i = 2 * row; i < 2 * row + 2; ++i) {
        total.o[block][i] = merge(total.o[block][i], segment.o[block][i]);
      }
    }
    segment.m[row] = -INFINITY;
    segment.l[row] = 0;
  }
}

}  // namespace lockstep
