#include <algorithm>

#include "kernels/cuda/step_job.h"
#include "kernels/plan/scan_plan.h"

namespace lockstep {

cudaError_t enqueue(const Queue& queue, const StepStates& op) {
  const RecurrentShape& shape = op.recurrence.shape;
  if (!check_recurrent_shape(shape) || !rows_aligned(op.recurrence.states, 16)) {
    return cudaErrorInvalidValue;
  }
  const RecurrentWeights& weights = op.recurrence.weights;
  const StepRoom room = step_room(shape);
  const int mixing = shape.rank * shape.state, spread = shape.rank * shape.head_dim;
  const int bands = shape.head_dim / kPatchRows;
  return enqueue_steps(
      queue, {.op = op.recurrence,
              .runs = op.runs,
              .run_count = op.count,
              .head_floats = shape.head_floats(),
              .room = room,
              .weights = {{weights.b_norm, 0, shape.state, room.b_norm},
                          {weights.c_norm, 0, shape.state, room.c_norm},
                          {weights.b_bias, mixing, mixing, room.b_bias},
                          {weights.c_bias, mixing, mixing, room.c_bias},
                          {weights.mimo_x, spread, spread, room.mimo_x},
                          {weights.mimo_z, spread, spread, room.mimo_z},
                          {weights.mimo_out, spread, spread, room.mimo_out},
                          {weights.out_norm, shape.head_dim, shape.head_dim, room.out_norm},
                          {weights.skip, 1, 1, room.skip}},
              .warps = std::clamp(bands, kLeastStepWarps, kMostStepWarps),
              .resident = bands <= kMostStepWarps && shape.state <= kPatchColumns,
              .lead_runs = std::max(1, queue.gpu.multiprocessors / shape.heads)});
}

}  // namespace lockstep
