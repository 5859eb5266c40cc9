// BlockSparseAttention with tiles from cluster launch control. This file alone is also compiled for
// sm_100a and sm_103a. They have no wgmma, so its products are mma.sync's.

#include <algorithm>
#include <climits>

#include "kernels/cuda/block_sparse_lists.cuh"
#include "kernels/cuda/block_sparse_loop.cuh"
#include "kernels/cuda/block_sparse_warps.cuh"
#include "kernels/cuda/latent_launch.cuh"
#include "kernels/cuda/ptx/launch_control.cuh"

namespace lockstep {
namespace {

#ifdef LS_HAS_LAUNCH_CONTROL

// TileSupply::kLaunchControl. A ticket is the number of a block: first this one's, and then those
// of the blocks that it cancels.
class CancelledTickets {
 public:
  __device__ CancelledTickets(const TileQueue&, uint32_t shared)
      : answer_(shared), barrier_(shared + kAnswerBytes) {
    if (leads_warp()) ptx::init_barrier(barrier_, 1);
  }

  __device__ int draw(int drawn) const {
    if (drawn == 0) return static_cast<int>(blockIdx.x);
    ptx::arrive_expecting(barrier_, kAnswerBytes);
    ptx::try_cancel_block(answer_, barrier_);
    ptx::await(barrier_, drawn - 1);
    const int block = ptx::cancelled_block(answer_);
    ptx::fence_bulk_copies();  // the next answer must not overtake that read
    return block < 0 ? INT_MAX : block;
  }

 private:
  static constexpr int kAnswerBytes = 16;

  uint32_t answer_, barrier_;
};

#endif

template <class Unit>
__global__ void __launch_bounds__(Unit::kThreads, 2)
    sparse_launch_control([[maybe_unused]] const __grid_constant__ BlockSparseJob job) {
#ifdef LS_HAS_LAUNCH_CONTROL
  extern __shared__ __align__(1024) std::byte shared[];
  run_sparse_block<CancelledTickets, Unit, ListedBlocks<Unit>>(job, shared);
#endif
}

}  // namespace

bool embeds_launch_control(const GpuFacts& gpu) {
  constexpr int kTargets[] = {__CUDA_ARCH_LIST__};
  return gpu.capability >= 100 && std::ranges::count(kTargets, gpu.capability * 10) > 0;
}

cudaError_t enqueue_sparse_launch_control(const Queue& queue, const BlockSparseJob& job,
                                          const SparseLaunch& plan) {
  using Narrow = SquareWarps<64>;
  using Wide = SquareWarps<128>;
  const auto kernel =
      job.op.shape.head_dim == 64 ? sparse_launch_control<Narrow> : sparse_launch_control<Wide>;
  return launch_with_room(queue, kernel, {dim3(plan.blocks), Wide::kThreads, plan.shared_bytes},
                          job);
}

}  // namespace lockstep
