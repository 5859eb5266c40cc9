#pragma once

// The grouped kernel's epilogue. A warpgroup transposes its sums through two small buffers in turn,
// and writes each row where the task says.

#include "kernels/cuda/grouped_job.h"
#include "kernels/cuda/matrix_sums.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/ptx/shared_load.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace lockstep {

using GroupedSums = float[kGroupedTileRows / 8][4];

// Up to eight bf16 values, at any alignment.
__device__ inline void store_singly(uint16_t* to, uint32_t from, int count) {
#pragma unroll 1
  for (int i = 0; i < min(count, 8); ++i) {
    uint32_t value;
    ptx::load_shared<2>(&value, from + 2 * i);
    to[i] = value;
  }
}

template <bool kGated>
__device__ inline void store_task(const GroupedJob& job, const GroupedShared& shared,
                                  const GroupedTask& task, int rows, int warp, GroupedSums& sums) {
  using Layout = SumsBuffer<kGated>;
  constexpr int kPieces = Layout::kOutputs / 8;
  constexpr int kPassRows = 128 / kPieces;
  constexpr int kPasses = kGroupedStoreRows / kPassRows;
  const int group = warp / 4, thread = ptx::settled(threadIdx.x) % 128;
  const Layout layout(warp);
  const int own_row = thread / kPieces;
  const int output = task.output + group * Layout::kOutputs + thread % kPieces * 8;
  const int outputs_left = job.out.columns - output;
  const int rows_left = outputs_left > 0 ? rows - own_row : 0;
  ptx::meet_warpgroup(group);  // the task before has left the buffers
#pragma unroll
  for (int first = 0; first < kGroupedTileRows; first += kGroupedStoreRows) {
    if (first >= rows) break;
    const uint32_t buffer =
        ptx::shared_address(shared.results[group][first / kGroupedStoreRows % 2]);
#pragma unroll
    for (int row = 0; row < kGroupedStoreRows; row += 16) {
      float(&a)[4] = sums[(first + row) / 8];
      float(&b)[4] = sums[(first + row) / 8 + 1];
      if constexpr (kGated) {
        apply_gate(a);
        apply_gate(b);
      }
      layout.write(buffer, row, a, b);
    }
    uint16_t* to[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      to[pass] = job.out.row<uint16_t>(task.targets[first + pass * kPassRows + own_row]) + output;
    }
    ptx::meet_warpgroup(group);
    const uint32_t from = buffer + Layout::offset(own_row, thread % kPieces);
    if (job.out_aligned) {
      uint4 values[kPasses];
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        ptx::load_shared<16>(&values[pass].x, from + pass * kPassRows * Layout::kRowBytes);
      }
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (first + pass * kPassRows < rows_left)
          *reinterpret_cast<uint4*>(to[pass]) = values[pass];
      }
    } else {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (first + pass * kPassRows >= rows_left) break;
        store_singly(to[pass], from + pass * kPassRows * Layout::kRowBytes, outputs_left);
      }
    }
  }
}

}  // namespace lockstep

#endif
