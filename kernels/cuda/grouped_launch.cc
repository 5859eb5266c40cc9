#include <algorithm>
#include <limits>

#include "kernels/cuda/grouped_job.h"

namespace lockstep {
namespace {

GroupedJob describe(const ExpertBatch& batch, ConstTensor x, Tensor out, bool gated) {
  LS_CHECK(x.columns % kExpertInputStep == 0 && rows_aligned(x, 16) && out.dtype == DType::kBF16);
  GroupedJob job{};
  job.order = ExpertOrder(batch.order, batch.choices.count());
  job.tickets = reinterpret_cast<uint32_t*>(&job.order.tickets());
  job.x = x;
  job.out = out;
  job.out_row_bytes = static_cast<uint32_t>(out.row_bytes());
  job.gated = gated;
  job.read_once = batch.choices.count() <= kLongestGroupedTile * batch.experts;
  job.out_aligned = rows_aligned(out, 16) && out.columns % 8 == 0;
  job.chosen = batch.choices.chosen;
  job.units = ceil_div(x.columns, kUnitColumns);
  job.group_outputs = gated ? kGroupedBoxRows : kMatrixGroupRows;
  return job;
}

// `first` and `second` fill a warpgroup's two boxes.
cudaError_t launch_job(const Queue& queue, GroupedJob& job, const ExpertBatch& batch, int tile_rows,
                       const ExpertMatrix& first, const ExpertMatrix& second) {
  LS_CHECK(tile_rows <= kLongestGroupedTile);
  constexpr int64_t kMostOffset = std::numeric_limits<uint32_t>::max();
  if (job.x.rows * job.x.row_bytes() / 16 > kMostOffset || job.out.row_bytes() > kMostOffset) {
    return cudaErrorInvalidConfiguration;
  }
  job.weight = first.weight.dtype;
  for (int box = 0; box < 2; ++box) {
    const ExpertMatrix& matrix = box == 0 ? first : second;
    job.pitches[box] = matrix.pitch;
    if (const cudaError_t error =
            map_weight_boxes(&job.weight_maps[box], matrix.weight, kGroupedBoxRows)) {
      return error;
    }
  }
  const auto held = static_cast<int>(batch.held.size());
  const int likely_tiles = held * ceil_div(batch.choices.count(), batch.experts * tile_rows);
  const int tile_groups = ceil_div(job.out.columns, job.group_outputs);
  job.groups = grouped_task_groups(likely_tiles, tile_groups, queue.gpu);
  job.tile_tasks = ceil_div(tile_groups, job.groups);
  const int64_t most_tasks =
      int64_t{job.tile_tasks} * most_expert_tiles(batch.choices.count(), held, tile_rows);
  return enqueue(queue, job,
                 static_cast<int>(std::min<int64_t>(most_tasks, queue.gpu.multiprocessors)));
}

}  // namespace

cudaError_t enqueue_grouped(const Queue& queue, const ExpertsUp& op, int tile_rows) {
  GroupedJob job = describe(op.batch, op.x, op.out, static_cast<bool>(op.gate.weight));
  job.gathers = true;
  job.gating = op.gating;
  job.plain_gating = op.gating == Gating{};
  if (const cudaError_t error = enqueue_zero(queue, job.tickets)) return error;
  return launch_job(queue, job, op.batch, tile_rows, job.gated ? op.gate : op.up, op.up);
}

cudaError_t enqueue_grouped(const Queue& queue, const ExpertsDown& op, int tile_rows) {
  GroupedJob job = describe(op.batch, op.x, op.out, false);
  for (int rows = 0; CUtensorMap & map : job.x_maps) {
    rows += kGroupedBoxStep;
    if (const cudaError_t error = map_slabs(&map, op.x, rows)) return error;
  }
  return launch_job(queue, job, op.batch, tile_rows, op.down, op.down);
}

}  // namespace lockstep
