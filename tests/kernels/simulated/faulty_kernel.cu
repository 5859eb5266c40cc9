#include "tests/kernels/simulated/faulty_kernel.h"

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/barrier.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/ptx/shared_store.cuh"
#include "kernels/cuda/ptx/wgmma.cuh"
#include "kernels/cuda/reduce.cuh"

namespace lockstep {
namespace {

using enum Slip;

constexpr int kThreads = kReversedRun / 4;

// Nothing uses the product.
__device__ void multiply(uint32_t tile, Slip slip) {
  uint32_t a[4];
  ptx::load_blocks(a, tile + threadIdx.x * 16 + (slip == kMisalignedMatrix) * 8);
  float sums[1][4];
  if (slip != kUnfencedSums) ptx::wgmma_fence();
  ptx::wgmma_bf16(sums, a, ptx::wgmma_descriptor(tile), false);
  ptx::wgmma_commit();
  if (slip == kChangedOperand) {
    ptx::store_shared(tile, 1u);
    ptx::fence_bulk_copies();
  }
  ptx::wgmma_wait<0>();
}

// A block takes two runs in turn. A thread reads its opposite warp's piece, and then swaps with its
// opposite lane.
__global__ void reverse(const uint32_t* in, uint32_t* out, Slip slip) {
  extern __shared__ __align__(16) std::byte shared[];
  __shared__ uint4 swapped[kThreads];
  const int own = threadIdx.x;
  const uint32_t piece = ptx::shared_address(shared) + own * 16;
  ptx::admit_next_kernel();
  if (slip == kEarlyRead) swapped[own].x = in[own];
  if (slip == kEarlyWrite) out[own] = 0;
  if (slip == kNoAwait) return;
  ptx::await_earlier_kernels();

  for (int run = 2 * blockIdx.x; run < 2 * blockIdx.x + 2; ++run) {
    const int first = run * kReversedRun + own * 4;
    ptx::copy_or_zero(piece + (slip == kPastShared) * 16, in + first + (slip == kMisalignedCopy),
                      true);
    ptx::close_copy_group();
    if (slip != kNoWait && slip != kWaitAfterBarrier) ptx::await_copy_groups<0>();
    if (slip != kUnfencedOperand) ptx::fence_bulk_copies();
    if (slip == kDivergentBarrier && own % 2 == 0) __syncthreads();
    if (slip != kNoBarrier) __syncthreads();
    if (slip == kWaitAfterBarrier) ptx::await_copy_groups<0>();

    swapped[own + (slip == kPastArray) * 2] =
        reinterpret_cast<uint4*>(shared)[own ^ (kThreads - kWarp)];
    if (slip != kNoWarpBarrier) __syncwarp();
    const uint4 words = swapped[own ^ (kWarp - 1)];
    uint32_t* const target =
        out + first + (slip == kMisalignedVector) * 2 + (slip == kPastBuffer) * 4;
    *reinterpret_cast<uint4*>(target) = {words.w, words.z, words.y, words.x};

    if (slip == kNone || slip > kEarlyRefill) multiply(ptx::shared_address(shared), slip);
    if (slip == kDivergentShuffle && own % 2 == 0) __shfl_xor_sync(kAllLanes, own, 2);
    if (slip != kEarlyRefill) __syncthreads();
  }
}

}  // namespace

void reverse_runs(const uint32_t* in, uint32_t* out, int runs, Slip slip) {
  const Grid grid{dim3(runs / 2), slip == kTooManyThreads ? 1056 : kThreads,
                  slip == kNoOptIn ? 47 << 10 : kThreads * 16};
  LS_CHECK(launch({.overlap = true}, reverse, grid, in, out, slip) == cudaSuccess);
}

}  // namespace lockstep
