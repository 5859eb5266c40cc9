#pragma once

// The matrix kernel. Each block walks its tiles, with the weight as wgmma's first operand and the
// tokens as its second. `Product` is the arithmetic: its copy_weight() fills the weight's ring, its
// multiply() gives a warp's sums for one tile, and its kType says which slabs of x it takes.

#include "kernels/cuda/matrix_store.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"

namespace lockstep {

// Large tiles need the registers of a whole copying warpgroup. Small ones have two copying warps,
// take up to `groups` warpgroups, and leave room for the kernels before and after them.
constexpr bool moves_registers(int tokens, int groups) { return tokens * groups > 256; }

constexpr int copying_threads(int tokens, int groups) {
  return moves_registers(tokens, groups) ? 128 : 2 * kWarp;
}

template <class Product, int kTokens, int kGroups>
__global__ void __launch_bounds__(kGroups * 128 + copying_threads(kTokens, kGroups), 1)
    matrix_kernel([[maybe_unused]] const __grid_constant__ MatrixJob job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte matrix_shared[];
  const uint32_t memory = ptx::shared_address(matrix_shared);
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  const int multiplying_warps = job.tiling.rows / 16;
  MatrixRings rings = matrix_rings(job, memory);
  ptx::admit_next_kernel();
  if (threadIdx.x == kWarp) ptx::prefetch_map(&job.weight_map);
  rings.x.initialize(multiplying_warps);
  rings.weight.initialize(multiplying_warps);
  __syncthreads();
  if (job.tiling.cluster * job.tiling.token_cluster > 1) ptx::publish_barriers();

  if (warp >= multiplying_warps) {
    if constexpr (moves_registers(kTokens, kGroups)) ptx::lower_registers<kGroups == 2 ? 40 : 32>();
    if (threadIdx.x % kWarp != 0) return;
    if (warp == multiplying_warps) {
      Product::template copy_weight<kTokens>(job, rings);
    } else if (warp == multiplying_warps + 1) {
      copy_x<kTokens, Product::kType>(job, rings);
    }
  } else {
    if constexpr (moves_registers(kTokens, kGroups)) {
      ptx::raise_registers<kGroups == 2 ? 232 : 160>();
    }
    if (threadIdx.x == 0 && job.buffered) ptx::prefetch_map(&job.out_map);
    ptx::await_earlier_kernels();
    for_each_tile(job, rings, [&](TileCorner corner) {
      float sums[kTokens / 8][4] = {};
      Product::multiply(job, rings, corner, warp, sums);
      store_tile(job, sums, corner, warp, memory);
    });
    ptx::await_box_reads<0>();
  }
#endif
}

template <class Product, int kTokens, int kGroups>
constexpr MatrixKernel matrix_instantiation() {
  constexpr int kLeastGroups = moves_registers(kTokens, kGroups) ? kGroups : 1;
  return {matrix_kernel<Product, kTokens, kGroups>, kTokens, kLeastGroups * kMatrixGroupRows,
          kGroups * kMatrixGroupRows, copying_threads(kTokens, kGroups)};
}

}  // namespace lockstep
