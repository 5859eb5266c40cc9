#pragma once

// What one warp of the vector kernel does with the stages of one tile. Each element's accumulator
// walks K in order, 16 at a time. Weights are the instructions' rows, and tokens their columns.

#include "kernels/cuda/ptx/settle.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"
#include "kernels/cuda/vector_weights.cuh"

namespace lockstep {

// For each 8 tokens, as ptx::mma() holds them. The first unit has rows 0 to 7.
template <int kTokens>
using WarpSums = float[kTokens / 8][4];

// Where in a stage the lane's row is for load `i` of a slab's tokens. Token slots past the last
// token repeat it, and are never stored.
__device__ inline int token_offset(int slab, int i, int rows) {
  const int lane = threadIdx.x % kWarp;
  const int row = slab * rows + min(i / 2 * 8 + lane % 8, rows - 1);
  return slab_offset(row, i % 2 * 4 + lane / 8);
}

// Two units, with mma.sync.
template <int kTokens>
struct SlabOperands {
  WeightSlab<2> weights;
  uint32_t tokens[kTokens / 8][kSlabSteps / 2][4];

  template <class Offset>
  __device__ void load_tokens(uint32_t stage, Offset offset) {
#pragma unroll
    for (int i = 0; i < kTokens / 4; ++i) ptx::load_blocks(tokens[i / 2][i % 2], stage + offset(i));
  }

  __device__ void multiply(WarpSums<kTokens>& sums) const {
#pragma unroll
    for (int step = 0; step < kSlabSteps; ++step) {
#pragma unroll
      for (int group = 0; group < kTokens / 8; ++group) {
        const uint32_t* const x = tokens[group][step / 2] + step % 2 * 2;
        ptx::mma(sums[group], weights[step], x[0], x[1]);
      }
    }
  }
};

// The steps form one dependent chain, so operands are made a slab ahead, across stages too, to keep
// everything else off it. The zeros that it starts with, and that may end the last chunk, change no
// bit.
template <DType kType, int kTokens>
__device__ void accumulate_by_warp(WarpSums<kTokens>& sums, const Ring& ring, Ring::Turn& turn,
                                   int chunks, const StageView& view) {
  // The compiler would work these out again for each chunk, to save registers that are not scarce.
  constexpr bool kKept = is_tabled(kType) && kTokens == 8;
  [[maybe_unused]] uint32_t kept[kChunkSlabs][2];
  if constexpr (kKept) {
#pragma unroll
    for (int i = 0; i < 2 * kChunkSlabs; ++i) {
      kept[i / 2][i % 2] = ptx::settled(token_offset(i / 2, i % 2, view.token_rows));
    }
  }
  SlabOperands<kTokens> held[2] = {};
  for (; chunks > 0; --chunks, ring.advance(turn)) {
    const uint32_t stage = ring.receive(turn);
    const WeightChunk<kType, 2> weights(stage, view);
#pragma unroll
    for (int slab = 0; slab < kChunkSlabs; ++slab) {
      held[slab % 2].load_tokens(stage, [&](int i) -> uint32_t {
        return kKept ? kept[slab][i % 2] : token_offset(slab, i, view.token_rows);
      });
      weights.load(held[slab % 2].weights, slab);
      held[1 - slab % 2].multiply(sums);
    }
    ring.release(turn);
  }
  held[1].multiply(sums);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// One unit, with wgmma. A matrix of few rows has too few pairs of units to dequantise at memory
// speed, so this leaves half of the instruction's rows zero, and occupies twice the warps. Token
// slots past the last token read whatever follows it, and are never stored.
template <DType kType, int kTokens>
__device__ void accumulate_by_group(WarpSums<kTokens>& sums, const Ring& ring, Ring::Turn& turn,
                                    int chunks, const StageView& view) {
  uint32_t operands[kChunkSlabs][kSlabSteps][4] = {};
  ptx::pin(sums);
  Ring::Turn previous{-1};
  for (; chunks > 0; --chunks, previous = turn, ring.advance(turn)) {
    const uint32_t stage = ring.receive(turn);
    const WeightChunk<kType, 1> weights(stage, view);
#pragma unroll
    for (int slab = 0; slab < kChunkSlabs; ++slab) {
      WeightSlab<1> made;
      weights.load(made, slab);
#pragma unroll
      for (int i = 0; i < 2 * kSlabSteps; ++i)
        operands[slab][i / 2][i % 2 * 2] = made[i / 2][i % 2];
      ptx::pin(operands[slab]);
      ptx::wgmma_fence();
      const uint64_t tokens = ptx::wgmma_descriptor(stage + slab * view.token_rows * kSlabRowBytes);
#pragma unroll
      for (int step = 0; step < kSlabSteps; ++step) {
        ptx::wgmma_bf16(sums, operands[slab][step], tokens + 2 * step, true);
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<2>();
      if (slab == 1) ring.release_used(previous);
    }
  }
  ptx::wgmma_wait<0>();
  ptx::pin(sums);
  ring.release_used(previous);
}
#endif

}  // namespace lockstep
