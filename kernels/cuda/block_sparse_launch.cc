#include <numbers>

#include "kernels/cuda/block_sparse_job.h"
#include "kernels/cuda/block_sparse_kernels.h"
#include "kernels/cuda/block_sparse_limits.h"

namespace lockstep {
namespace {

constexpr int kCounterBytes = 256;

SparseOperand operand_of(ConstTensor tensor, HeadOrder order, int heads) {
  const int across = order == HeadOrder::kTokensFirst ? heads : 1;
  const int columns = tensor.columns * across;
  return {.matrix = {tensor.data, tensor.dtype, tensor.rows / across, columns, columns}};
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const BlockSparseAttention& op) {
  const BlockSparseShape& shape = op.shape;
  LS_CHECK(has_kernels(shape, queue.gpu).has_value());
  const auto tiles = static_cast<int>(shape.tiles());
  const BlockSparsePlan plan = plan_block_sparse(
      {tiles, shape.head_dim, shape.block, op.admission, embeds_launch_control(queue.gpu)},
      queue.gpu);
  const BlockSparseJob job{
      .q = operand_of(op.q, shape.order, shape.heads),
      .k = operand_of(op.k, shape.order, shape.kv_heads),
      .v = operand_of(op.v, shape.order, shape.kv_heads),
      .op = op,
      .queue = {tiles, reinterpret_cast<int32_t*>(op.scratch.data), plan.sorted,
                reinterpret_cast<int32_t*>(op.scratch.data + kCounterBytes)},
      .stages = plan.launch.stages,
      .scale = static_cast<float>(op.scale * std::numbers::log2e)};
  if (const cudaError_t error = enqueue_tile_queue(queue, op, job.queue)) return error;
  if (plan.warpgroups) return enqueue_sparse_warpgroups(queue, job, plan.launch);
  return plan.launch.supply == TileSupply::kLaunchControl
             ? enqueue_sparse_launch_control(queue, job, plan.launch)
             : enqueue_sparse_warps(queue, job, plan.launch);
}

}  // namespace lockstep
