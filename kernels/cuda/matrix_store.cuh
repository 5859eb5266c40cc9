#pragma once

// The matrix kernel's epilogue. Its sums are [output][token], and `out` is [token][output].

#include "kernels/cuda/best_of_rows.cuh"
#include "kernels/cuda/matrix_feed.cuh"
#include "kernels/cuda/swiglu.cuh"
#include "kernels/cuda/values.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace lockstep {

// The first two sums of each block become the result.
template <int kBlocks>
__device__ inline void apply_gate(float (&sums)[kBlocks][4]) {
#pragma unroll
  for (auto& block : sums) {
    const float2 gate = unpack(pack(block[0], block[1]));
    const float2 up = unpack(pack(block[2], block[3]));
    block[0] = swiglu(gate.x, up.x);
    block[1] = swiglu(gate.y, up.y);
  }
}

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
  constexpr int kRowBytes = kGated ? 64 : 128;
  const int lane = threadIdx.x % kWarp, group = warp / 4;
  const bool sends = threadIdx.x % 128 == 0;
  const int token = kGated ? lane % 16 : lane / 16 * 8 + lane % 8;
  const int piece =
      kGated ? (warp % 4) ^ (token / 2 % 4) : (warp % 4 * 2 + lane / 8 % 2) ^ lane % 8;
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
      const float(&a)[4] = sums[part * kPartBlocks + i];
      const float(&b)[4] = sums[part * kPartBlocks + i + 1];
      const uint32_t at = buffer + (i * 8 + token) * kRowBytes + piece * 16;
      if constexpr (kGated) {
        ptx::store_blocks_transposed(at, pack(a[0], a[1]), pack(b[0], b[1]));
      } else {
        ptx::store_blocks_transposed(at, pack(a[0], a[1]), pack(a[2], a[3]), pack(b[0], b[1]),
                                     pack(b[2], b[3]));
      }
    }
    ptx::fence_bulk_copies();
    ptx::meet_warpgroup(group);
    if (sends) {
      ptx::store_box(&job.out_map, corner.output + group * (kRowBytes / 2),
                     corner.token + part * kPartBlocks * 8, buffer);
    }
  }
}

template <int kBlocks>
__device__ inline void store_tile(const MatrixJob& job, float (&sums)[kBlocks][4],
                                  TileCorner corner, int warp, uint32_t memory) {
  if (job.gated) apply_gate(sums);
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
