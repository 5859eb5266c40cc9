#pragma once

// The grouped kernel's epilogue. A warpgroup transposes its sums through two small buffers in turn,
// and writes each row where the task says.

#include "kernels/cuda/grouped_memory.cuh"
#include "kernels/cuda/matrix_sums.cuh"
#include "kernels/cuda/ptx/global_store.cuh"
#include "kernels/cuda/ptx/settle.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace lockstep {

using GroupedSums = float[kLongestGroupedTile / 8][4];

// The rows from `first` go into a buffer. Sums past the tile's `rows` may be anything.
template <bool kGated>
__device__ inline void buffer_sums(const GroupedJob& job, const SumsBuffer<kGated>& layout,
                                   uint32_t buffer, GroupedSums& sums, int first, int rows) {
#pragma unroll
  for (int row = 0; row < kGroupedStoreRows; row += 16) {
    float(&a)[4] = sums[(first + row) / 8];
    float(&b)[4] = sums[(first + row) / 8 + 1];
    if constexpr (kGated) {
      if (row > 0 && first + row >= rows) break;
      if (job.plain_gating) {
        apply_gate(a);
        apply_gate(b);
      } else {
        apply_gate(a, job.gating);
        apply_gate(b, job.gating);
      }
    }
    layout.write(buffer, row, a, b);
  }
}

// Up to eight bf16 values, at any alignment.
__device__ inline void store_singly(std::byte* to, uint32_t from, int count) {
#pragma unroll 1
  for (int i = 0; i < min(count, 8); ++i) {
    uint32_t value;
    ptx::load_shared<2>(&value, from + 2 * i);
    reinterpret_cast<uint16_t*>(to)[i] = value;
  }
}

// Each thread moves eight outputs of a row at a time. `output` is the warpgroup's first.
template <bool kGated>
__device__ __forceinline__ void store_task(const GroupedJob& job, const GroupedShared& shared,
                                           const GroupedTask& task, int rows, int output, int warp,
                                           GroupedSums& sums) {
  using Layout = SumsBuffer<kGated>;
  constexpr int kPieces = Layout::kOutputs / 8;
  constexpr int kPassRows = 128 / kPieces;
  constexpr int kPasses = kGroupedStoreRows / kPassRows;
  const int group = warp / 4;
  const uint32_t thread = ptx::settled(threadIdx.x) % 128;
  const int own_row = thread / kPieces, piece = thread % kPieces;
  const int outputs_left = job.out.columns - output - piece * 8;
  const int rows_left = outputs_left > 0 ? rows - own_row : 0;
  std::byte* const start = ptx::settled(job.out.data + (output + piece * 8) * 2);
  const auto target_of = [&](int row) {
    return start + uint64_t{task.targets[row]} * job.out_row_bytes;
  };
  const uint32_t own = Layout::offset(own_row, piece);
  const Layout layout(warp);
  ptx::meet_warpgroup(group);  // the task before has left the buffers
#pragma unroll
  for (int first = 0; first < kLongestGroupedTile; first += kGroupedStoreRows) {
    if (first >= rows) break;
    const uint32_t buffer =
        ptx::shared_address(shared.results[group][first / kGroupedStoreRows % 2]);
    std::byte* to[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      to[pass] = target_of(first + pass * kPassRows + own_row);
    }
    buffer_sums(job, layout, buffer, sums, first, rows);
    ptx::meet_warpgroup(group);
    if (!job.out_aligned) [[unlikely]] {
#pragma unroll 1
      for (int row = own_row; row < kGroupedStoreRows && first + row < rows; row += kPassRows) {
        store_singly(target_of(first + row), buffer + Layout::offset(row, piece), outputs_left);
      }
      continue;
    }
    uint4 values[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      ptx::load_shared<16>(&values[pass].x, buffer + own + pass * kPassRows * Layout::kRowBytes);
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      ptx::store_global_if(first + pass * kPassRows < rows_left, to[pass], values[pass]);
    }
  }
}

}  // namespace lockstep

#endif
