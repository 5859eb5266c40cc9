#pragma once

#include <algorithm>
#include <utility>

#include "kernels/cuda/recurrent_kernels.h"

// What the launcher of StepStates hands to its kernel.

namespace lockstep {

// The part of a head's S that a warp holds.
inline constexpr int kPatchRows = 8;
inline constexpr int kPatchColumns = 128;

// A block has a thread for each row of S and each angle, and a warp for each rank.
inline constexpr int kLeastStepWarps = 8;
// The registers that the largest block leaves a thread let so many of the least share an SM.
inline constexpr int kStepBlocksAtOnce = 3;
inline constexpr int kMostStepWarps = kStepBlocksAtOnce * kLeastStepWarps;

// Offsets into shared memory, in floats.
struct StepRoom {
  int width;  // of a key or query, in whole patches
  int floats;

  int b_norm, c_norm, b_bias, c_bias, mimo_x, mimo_z, mimo_out, out_norm, skip;  // the head's
  int keys, other_keys, queries;        // [rank, width]; tokens take the first two in turn
  int earlier_values, values, outputs;  // [rank, head_dim]; values are weighted by their gates
  int turns;                            // a PairTurn for each angle
  int scales;                           // [2 * rank], which normalise b's rows and then c's
  int dt_bias;  // a copy for each thread that needs it before the first barrier
  int decay;
};

constexpr StepRoom step_room(const RecurrentShape& shape) {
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

// A weight that one warp copies to shared memory.
struct StagedWeight {
  const float* values;  // none means ones
  int head_stride;
  int count;
  int offset;
};

inline constexpr int kStagedWeights = 9;

struct StepJob {
  Recurrence op;
  const StateRun* runs;
  int run_count;
  int head_floats;
  StepRoom room;
  StagedWeight weights[kStagedWeights];
  int warps;
  bool resident;  // each warp has at most one patch
  int lead_runs;  // how far ahead states are prefetched
};

cudaError_t enqueue_steps(const Queue& queue, const StepJob& job);

}  // namespace lockstep
