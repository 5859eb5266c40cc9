// KeyBlockAttention. A tile has only 16 rows, and its cost is in reading the cache, so one warp
// multiplies it with mma.sync on every card.

#include <cmath>
#include <numbers>

#include "kernels/cuda/block_sparse_loop.cuh"
#include "kernels/cuda/key_block_kernels.h"
#include "kernels/cuda/key_block_lists.cuh"
#include "kernels/cuda/latent_launch.cuh"

namespace lockstep {
namespace {

constexpr int kMergeWarps = 4;
constexpr int kThreads = PagedLists<128>::Unit::kThreads;

template <int kDim>
__global__ void __launch_bounds__(kThreads, 2)
    attend_key_blocks(const __grid_constant__ KeyBlockJob job) {
  extern __shared__ __align__(1024) std::byte shared[];
  using Form = PagedLists<kDim>;
  run_sparse_block<CountedTickets, typename Form::Unit, Form>(job, shared);
}

__global__ void clear_tile_counter(int32_t* counter) {
  begin_kernel();
  *counter = 0;
}

// A warp merges one head's pieces in order. A lane has four dimensions.
__global__ void __launch_bounds__(kMergeWarps* kWarp)
    merge_key_block_pieces(const __grid_constant__ KeyBlockJob job) {
  constexpr int kAhead = 8;  // pieces loaded before the first is needed
  const int head_dim = job.op.shape.head_dim, dim = threadIdx.x % kWarp * 4;
  const int of_all = blockIdx.x * kMergeWarps + threadIdx.x / kWarp;
  const int list = of_all / kSparseTileHeads, row = of_all % kSparseTileHeads;
  const ListOwner owner(job.op, list);
  begin_kernel();
  if (!owner.has(row) || dim >= head_dim) return;
  float m = -INFINITY, l = 0;
  float4 o{};
  for (int first = 0; first < job.pieces; first += kAhead) {
    float2 sums[kAhead];
    float4 parts[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const float* const at = job.partial(list * job.pieces + min(first + i, job.pieces - 1), row);
      sums[i] = __ldcg(reinterpret_cast<const float2*>(at + sparse_width(head_dim)));
      parts[i] = __ldcg(reinterpret_cast<const float4*>(at + dim));
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      // Past the end the last piece comes again, with no weight.
      const SoftmaxMerge merge = softmax_merge(m, first + i < job.pieces ? sums[i].x : -INFINITY);
      m = merge.m;
      l = merge(l, sums[i].y);
      o = {merge(o.x, parts[i].x), merge(o.y, parts[i].y), merge(o.z, parts[i].z),
           merge(o.w, parts[i].w)};
    }
  }
  const SoftmaxOutput output = output_or_zeros(l);
  bf16* const out = owner.out(job.op, row) + dim;
  store_pair(out, pack(output(o.x), output(o.y)));
  store_pair(out + 2, pack(output(o.z), output(o.w)));
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const KeyBlockAttention& op) {
  const KeyBlockShape& shape = op.shape;
  LS_CHECK(rows_aligned(op.q, 16) && rows_aligned(op.out, 4));
  const int lists = op.q.rows * shape.kv_heads * lists_of_kv_head(shape);
  const auto [pieces, plan] = plan_key_blocks(
      {lists, shape.selected * shape.block, shape.head_dim, op.scratch.bytes}, queue.gpu);
  KeyBlockJob job{.op = op,
                  .queue = {plan.tiles},
                  .stages = plan.stages,
                  .pieces = pieces,
                  .scale = static_cast<float>(std::numbers::log2e / std::sqrt(shape.head_dim))};
  if (plan.supply == TileSupply::kCounter) {
    job.queue.counter = reinterpret_cast<int32_t*>(op.scratch.data);
    const cudaError_t error = launch(queue, clear_tile_counter, {1, 1}, job.queue.counter);
    if (error) return error;
  }
  const cudaError_t error = launch_with_room(
      queue, sparse_width(shape.head_dim) == 64 ? attend_key_blocks<64> : attend_key_blocks<128>,
      {dim3(plan.blocks), kThreads, plan.shared_bytes}, job);
  if (error || pieces == 1) return error;
  return launch(queue, merge_key_block_pieces,
                {dim3(lists * kSparseTileHeads / kMergeWarps), kMergeWarps * kWarp}, job);
}

}  // namespace lockstep
