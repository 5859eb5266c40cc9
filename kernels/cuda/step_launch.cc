#include <algorithm>
#include <utility>

#include "kernels/cuda/step_job.h"
#include "kernels/plan/scan_plan.h"

namespace lockstep {
namespace {

StepRoom lay_out(const RecurrentShape& shape) {
  StepRoom room{.width = round_up(shape.state, kPatchColumns)};
  const auto give = [&](int floats, auto&... parts) {
    ((parts = std::exchange(room.floats, room.floats + round_up(floats, 4))), ...);
  };
  give(shape.rank * room.width, room.keys, room.other_keys, room.queries);
  give(shape.rank * shape.state, room.b_bias, room.c_bias);
  give(shape.state, room.b_norm, room.c_norm);
  give(shape.rank * shape.head_dim, room.mimo_x, room.mimo_z, room.mimo_out, room.earlier_values,
       room.values, room.outputs);
  give(shape.head_dim, room.out_norm);
  give(2 * shape.angles, room.turns);
  give(2 * shape.rank, room.scales);
  give(std::max(shape.head_dim, shape.angles), room.dt_bias);
  give(1, room.skip, room.decay);
  return room;
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const StepStates& op) {
  const RecurrentShape& shape = op.recurrence.shape;
  if (!check_recurrent_shape(shape) || !rows_aligned(op.recurrence.states, 16)) {
    return cudaErrorInvalidValue;
  }
  const RecurrentWeights& weights = op.recurrence.weights;
  const StepRoom room = lay_out(shape);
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
              .early_runs = ceil_div(kStepBlocksAtOnce * queue.gpu.multiprocessors, shape.heads)});
}

}  // namespace lockstep
