#pragma once

// The arithmetic of attention: what one warp does with 16 queries and one tile of keys. Every form
// of the kernel is made of these calls, which is why they all give the same bits.

#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/softmax.cuh"
#include "kernels/cuda/values.cuh"
#include "kernels/plan/segments.h"

namespace lockstep {

// [kKeyTile, kDim] bf16 in shared memory. The 16-byte pieces of a row are permuted so that eight
// rows of one piece fall in different banks.
template <int kDim>
struct SharedTile {
  static constexpr int kPieces = kDim / 8;
  static constexpr int kBytes = kKeyTile * kDim * 2;

  uint32_t start;

  __device__ uint32_t at(int key, int piece) const {
    return start + (key * kPieces + (piece ^ (key & 7))) * 16;
  }
};

// A lane holds parts of two queries, lane / 4 and lane / 4 + 8: the rows of an accumulator.
template <int kDim>
struct Queries {
  uint32_t fragments[kDim / 16][4];
  int first_key[2];  // the positions that each may see, both ends included
  int last_key[2];
};

// The softmax state of those two queries, over kOut of the output's dimensions.
template <int kOut>
struct AttentionState {
  float m[2] = {-INFINITY, -INFINITY};
  float l[2] = {};  // within a segment, only this lane's share of the row's sum
  float o[kOut / 8][4] = {};
};

using Scores = float[kKeyTile / 8][4];

template <int kDim>
__device__ inline void score(Scores& scores, const Queries<kDim>& queries, SharedTile<kDim> keys) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int step = 0; step < kDim / 16; step += 2) {
#pragma unroll
    for (int block = 0; block < kKeyTile / 8; ++block) {
      uint32_t k[4];
      ptx::load_blocks(k, keys.at(block * 8 + lane % 8, step * 2 + lane / 8));
      ptx::mma(scores[block], queries.fragments[step], k[0], k[1]);
      ptx::mma(scores[block], queries.fragments[step + 1], k[2], k[3]);
    }
  }
}

template <int kDim>
__device__ inline void mask(Scores& scores, const Queries<kDim>& queries, int tile_start) {
#pragma unroll
  for (int block = 0; block < kKeyTile / 8; ++block) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int key = tile_start + block * 8 + threadIdx.x % 4 * 2 + i % 2;
      if (key < queries.first_key[i / 2] || key > queries.last_key[i / 2]) {
        scores[block][i] = -INFINITY;
      }
    }
  }
}

// Turns scores into weights, and rescales the state to their new maximum.
template <int kOut>
__device__ inline void exponentiate(Scores& scores, AttentionState<kOut>& state, float scale) {
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    float highest = -INFINITY;
#pragma unroll
    for (auto& block : scores) highest = fmaxf(highest, fmaxf(block[2 * row], block[2 * row + 1]));
    const float m = fmaxf(state.m[row], reduce_lanes<4>(highest, Max{}) * scale);
    const float shift = softmax_shift(m);
    const float decay = ptx::exp2(state.m[row] - shift);
    float sum = 0;
#pragma unroll
    for (auto& block : scores) {
      block[2 * row] = ptx::exp2(fmaf(block[2 * row], scale, -shift));
      block[2 * row + 1] = ptx::exp2(fmaf(block[2 * row + 1], scale, -shift));
      sum += block[2 * row] + block[2 * row + 1];
    }
    state.m[row] = m;
    state.l[row] = fmaf(state.l[row], decay, sum);
#pragma unroll
    for (auto& block : state.o) {
      block[2 * row] *= decay;
      block[2 * row + 1] *= decay;
    }
  }
}

// O += round(weights) * values, for the dimensions from `first_dim`.
template <int kDim, int kOut>
__device__ inline void weigh(AttentionState<kOut>& state, const Scores& weights,
                             SharedTile<kDim> values, int first_dim) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int step = 0; step < kKeyTile / 16; ++step) {
    const auto& low = weights[2 * step];
    const auto& high = weights[2 * step + 1];
    const uint32_t p[4] = {pack(low[0], low[1]), pack(low[2], low[3]), pack(high[0], high[1]),
                           pack(high[2], high[3])};
#pragma unroll
    for (int block = 0; block < kOut / 8; block += 2) {
      uint32_t v[4];
      ptx::load_blocks_transposed(
          v, values.at(step * 16 + lane % 16, first_dim / 8 + block + lane / 16));
      ptx::mma(state.o[block], p, v[0], v[1]);
      ptx::mma(state.o[block + 1], p, v[2], v[3]);
    }
  }
}

// `scale` turns a dot product into a power of 2. Skipping a tile that no query sees, or the mask of
// one that all see whole, changes no bit.
template <int kDim, int kOut>
__device__ inline void attend_tile(AttentionState<kOut>& state, const Queries<kDim>& queries,
                                   SharedTile<kDim> keys, SharedTile<kDim> values, int tile_start,
                                   int first_dim, float scale) {
  const int tile_last = tile_start + kKeyTile - 1;
  // Positions rise with the row, so these four bound all the warp's queries.
  const bool unseen = tile_start > queries.last_key[1] || tile_last < queries.first_key[0];
  const bool whole = tile_start >= queries.first_key[1] && tile_last <= queries.last_key[0];
  if (__all_sync(kAllLanes, unseen)) return;
  Scores scores = {};
  score(scores, queries, keys);
  if (!__all_sync(kAllLanes, whole)) mask(scores, queries, tile_start);
  exponentiate(scores, state, scale);
  weigh(state, scores, values, first_dim);
}

// Merges a finished segment into `total`, and empties it.
template <int kOut>
__device__ inline void close_segment(AttentionState<kOut>& total, AttentionState<kOut>& segment) {
#pragma unroll
  for (int row = 0; row < 2; ++row) {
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
  }
  segment = {};
}

}  // namespace lockstep
