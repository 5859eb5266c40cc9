// Makes the queue of tiles ready, in one block.

#include "kernels/cuda/block_sparse_lists.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/scan.cuh"

namespace lockstep {
namespace {

constexpr int kThreads = kSparseMostSorted;

// A counting sort with a thread for each tile and for each length. Ties fall in any order, on which
// no result depends.
__global__ void __launch_bounds__(kThreads)
    prepare_tile_queue(const __grid_constant__ BlockSparseAttention op, TileQueue queue) {
  __shared__ int places[kThreads];
  const int own = threadIdx.x;
  places[own] = 0;
  begin_kernel();
  if (own == 0) {
    *queue.counter = 0;
    *op.fault = {};
  }
  const bool has_tile = own < queue.sorted;
  const int tile = queue.first_sorted() + own;
  const int rank = has_tile ? kThreads - 1 - min(max(op.counts[tile], 0), kThreads - 1) : 0;
  __syncthreads();
  const int among_equals = has_tile ? atomicAdd(&places[rank], 1) : 0;
  __syncthreads();
  const int longer = scan_block(places[own]).before;
  places[own] = longer;
  __syncthreads();
  if (has_tile) queue.order[places[rank] + among_equals] = tile;

  const int lengths = op.valid ? op.shape.batch * op.shape.key_blocks() : 0;
  for (int i = own; i < lengths; i += kThreads) {
    const int valid = op.valid[i];
    if (valid < 0 || valid > op.shape.block) report_fault(op, BlockSparseFault::kLength, i, valid);
  }
}

}  // namespace

cudaError_t enqueue_tile_queue(const Queue& queue, const BlockSparseAttention& op,
                               const TileQueue& tiles) {
  return launch(queue, prepare_tile_queue, {1, kThreads}, op, tiles);
}

}  // namespace lockstep
