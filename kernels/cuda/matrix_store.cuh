#pragma once

// The matrix kernel's epilogue. Its sums are [output][token], and `out` is [token][output].

#include "kernels/cuda/best_of_rows.cuh"
#include "kernels/cuda/matrix_feed.cuh"
#include "kernels/cuda/matrix_sums.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace lockstep {

// For any alignment, and for float32, where a warp's stores fill whole sectors as they are.
template <class T, int kBlocks>
__device__ inline void store_directly(const MatrixJob& job, const float (&sums)[kBlocks][4],
                                      TileCorner corner, int warp) {
  const int lane = threadIdx.x % kWarp;
  const int output = corner.output + warp * (job.gated ? 8 : 16) + lane / 4;
  const int token = corner.token + lane % 4 * 2;
  const bool wanted[2] = {output < job.out.columns, !job.gated && output + 8 < job.out.columns};
  const int tokens_left = job.out.rows - token;
  T* at = job.out.row<T>(token) + output;
#pragma unroll
  for (int i = 0; i < 2 * kBlocks; ++i) {
    const bool inside = i / 2 * 8 + i % 2 < tokens_left;
    if (inside && wanted[0]) at[0] = static_cast<T>(sums[i / 2][i % 2]);
    if (inside && wanted[1]) at[8] = static_cast<T>(sums[i / 2][i % 2 + 2]);
    at += job.out.stride * (i % 2 ? 7 : 1);
  }
}

template <int kBlocks>
__device__ inline void store_keys(const MatrixJob& job, const float (&sums)[kBlocks][4],
                                  TileCorner corner, int warp) {
  const int lane = threadIdx.x % kWarp;
  const int first = corner.output + warp * 16;
  const int output = first + lane / 4;
  const int token = corner.token + lane % 4 * 2;
  const int tokens_left = lane < 4 && first < job.out.columns ? job.out.rows - token : 0;
  const int64_t stride = matrix_keys(job.out.columns);
  uint64_t* at = job.keys + token * stride + first / 16;
#pragma unroll
  for (int i = 0; i < 2 * kBlocks; ++i) {
    const uint64_t best = best_of_rows(sums[i / 2][i % 2], output, sums[i / 2][i % 2 + 2],
                                       output + 8, job.out.columns);
    if (i / 2 * 8 + i % 2 < tokens_left) *at = best;
    at += stride * (i % 2 ? 7 : 1);
  }
}

// Transposes into the warpgroup's buffers, which the copy engine empties during the next tile.
template <bool kGated, int kBlocks>
__device__ inline void store_buffered(const MatrixJob& job, const float (&sums)[kBlocks][4],
                                      TileCorner corner, int warp, uint32_t memory) {
  constexpr int kParts = matrix_parts(kBlocks * 8);
  constexpr int kPartBlocks = kBlocks / kParts;
  const SumsBuffer<kGated> layout(warp);
  const int group = warp / 4;
  const bool sends = threadIdx.x % 128 == 0;
  const int buffers = job.tiling.out_buffers;
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    const uint32_t buffer = memory + job.memory.out_start +
                            (group * buffers + min(part, buffers - 1)) * job.memory.out_buffer;
    if (part == 0 || buffers == 1) {
      if (sends) ptx::await_box_reads<0>();
      ptx::meet_warpgroup(group);
    }
#pragma unroll
    for (int i = 0; i < kPartBlocks; i += 2) {
      layout.write(buffer, i * 8, sums[part * kPartBlocks + i], sums[part * kPartBlocks + i + 1]);
    }
    ptx::fence_bulk_copies();
    ptx::meet_warpgroup(group);
    if (sends) {
      ptx::store_box(&job.out_map, corner.output + group * layout.kOutputs,
                     corner.token + part * kPartBlocks * 8, buffer);
    }
  }
}

template <int kBlocks>
__device__ inline void store_tile(const MatrixJob& job, float (&sums)[kBlocks][4],
                                  TileCorner corner, int warp, uint32_t memory) {
  if (job.gated && job.plain_gating) {
#pragma unroll
    for (auto& block : sums) apply_gate(block);
  } else if (job.gated) {
#pragma unroll
    for (auto& block : sums) apply_gate(block, job.gating);
  }
  if (job.buffered && job.gated) {
    store_buffered<true>(job, sums, corner, warp, memory);
  } else if (job.buffered) {
    store_buffered<false>(job, sums, corner, warp, memory);
  } else if (job.keys) {
    store_keys(job, sums, corner, warp);
  } else if (job.out.dtype == DType::kF32) {
    store_directly<float>(job, sums, corner, warp);
  } else {
    store_directly<bf16>(job, sums, corner, warp);
  }
}

}  // namespace lockstep

#endif
