// BlockSparseAttention on mma.sync, for any card.

#include "kernels/cuda/block_sparse_warps.cuh"

#include "kernels/cuda/block_sparse_lists.cuh"
#include "kernels/cuda/block_sparse_loop.cuh"
#include "kernels/cuda/latent_launch.cuh"

namespace lockstep {
namespace {

template <class Unit>
__global__ void __launch_bounds__(Unit::kThreads, 2)
    sparse_warps(const __grid_constant__ BlockSparseJob job) {
  extern __shared__ __align__(1024) std::byte shared[];
  run_sparse_block<CountedTickets, Unit, ListedBlocks<Unit>>(job, shared);
}

}  // namespace

cudaError_t enqueue_sparse_warps(const Queue& queue, const BlockSparseJob& job,
                                 const SparseLaunch& plan) {
  using Narrow = SquareWarps<64>;
  using Wide = SquareWarps<128>;
  return launch_with_room(queue,
                          job.op.shape.head_dim == 64 ? sparse_warps<Narrow> : sparse_warps<Wide>,
                          {dim3(plan.blocks), Wide::kThreads, plan.shared_bytes}, job);
}

}  // namespace lockstep
