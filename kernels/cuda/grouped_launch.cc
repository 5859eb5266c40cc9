#include <algorithm>
#include <limits>

#include "kernels/cuda/grouped_job.h"

namespace lockstep {
namespace {

// A blocked weight's stage is long and soon released, so two are enough, and x takes the rest.
void add_stages(const GpuFacts& gpu, GroupedJob& job) {
  job.x_stages = 4;
  job.weight_stages = 2;
  const int room = gpu.block_shared_bytes - job.shared_bytes();
  if (is_blocked(job.weight)) {
    job.x_stages += room / GroupedShared::kXStageBytes;
  } else {
    job.weight_stages += room / grouped_stage_bytes(job.weight);
  }
}

GroupedJob describe(const ExpertBatch& batch, ConstTensor x, const ExpertMatrix& matrix, bool gated,
                    Tensor out) {
  GroupedJob job{};
  job.order = ExpertOrder(batch.order, batch.choices.count());
  job.tickets = reinterpret_cast<uint32_t*>(&job.order.row_count() + 1);
  job.x = x;
  job.out = out;
  job.pitch = matrix.pitch;
  job.gated = gated;
  job.weight = matrix.weight.dtype;
  job.read_once = batch.choices.count() <= int64_t{kGroupedTileRows} * batch.experts;
  job.out_aligned = rows_aligned(out, 16) && out.columns % 8 == 0;
  job.units = ceil_div(x.columns, kUnitColumns);
  job.group_outputs = gated ? kGroupedBoxRows : kMatrixGroupRows;
  job.output_runs = ceil_div(out.columns, kGroupedGroups * job.group_outputs);
  return job;
}

// `first` and `second` are the weights of a warpgroup's two boxes.
cudaError_t launch_job(const Queue& queue, GroupedJob& job, const ExpertBatch& batch, int tile_rows,
                       ConstTensor first, ConstTensor second) {
  if (tile_rows > kGroupedTileRows || job.out.dtype != DType::kBF16 ||
      job.x.rows * job.x.row_bytes() / 16 > std::numeric_limits<uint32_t>::max()) {
    return cudaErrorInvalidConfiguration;
  }
  const int64_t most_tasks =
      int64_t{job.output_runs} *
      most_expert_tiles(batch.choices.count(), static_cast<int>(batch.held.size()), tile_rows);
  if (most_tasks == 0) return cudaSuccess;

  add_stages(queue.gpu, job);
  cudaError_t error = map_weight_boxes(&job.weight_maps[0], first, kGroupedBoxRows);
  if (error == cudaSuccess) error = map_weight_boxes(&job.weight_maps[1], second, kGroupedBoxRows);
  if (error != cudaSuccess) return error;
  const auto blocks = static_cast<int>(std::min<int64_t>(most_tasks, queue.gpu.multiprocessors));
  return enqueue(queue, job, blocks);
}

}  // namespace

cudaError_t enqueue_grouped(const Queue& queue, const ExpertsUp& op, int tile_rows) {
  const bool gated = static_cast<bool>(op.gate.weight);
  GroupedJob job = describe(op.batch, op.x, op.up, gated, op.out);
  job.chosen = op.batch.choices.chosen;
  if (const cudaError_t error = enqueue_zero(queue, job.tickets); error != cudaSuccess)
    return error;
  return launch_job(queue, job, op.batch, tile_rows, (gated ? op.gate : op.up).weight,
                    op.up.weight);
}

cudaError_t enqueue_grouped(const Queue& queue, const ExpertsDown& op, int tile_rows) {
  GroupedJob job = describe(op.batch, op.x, op.down, false, op.out);
  return launch_job(queue, job, op.batch, tile_rows, op.down.weight, op.down.weight);
}

}  // namespace lockstep
