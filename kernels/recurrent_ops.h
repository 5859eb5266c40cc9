#pragma once

#include <cstdint>

#include "kernels/latent_ops.h"
#include "kernels/plan/recurrent_shape.h"

// The operations of a Mamba-3 layer, between its two projections. For each head and token:
//
//   dt = softplus(dt + dt_bias)    A = -max(f(a), a_floor)    lambda = sigmoid(trap)
//   theta += pi * tanh(angles) * dt
//   q_r = Rot(theta)(norm(c_r) + c_bias_r)    k_r likewise from b_r    v_r = x * mimo_x_r
//   S = exp(A dt) (S + (1 - lambda) dt sum_r v'_r k'_r^T) + lambda dt sum_r v_r k_r^T
//   y_r = S q_r + skip * v_r                  (k' and v' are the token's before)
//   out = round(sum_r mimo_out_r * y_r * silu(z * mimo_z_r))
//
// The two ops agree within rounding, and not in their bits. In each, a head's results depend on
// neither the other heads nor the other runs.

namespace lockstep {

// The f above.
enum class Decay : uint8_t {
  kHeavyTail,  // 1 + a from 0 up, and 1 / (1 - a) below
  kSoftplus,
};

// For the rank's heads, in float32.
struct RecurrentWeights {
  const float* dt_bias = nullptr;  // [heads]
  const float* skip = nullptr;     // [heads]
  const float* b_norm = nullptr;   // [state]
  const float* c_norm = nullptr;
  const float* b_bias = nullptr;  // [heads, rank, state]
  const float* c_bias = nullptr;
  const float* mimo_x = nullptr;  // [heads, rank, head_dim]; all three or none, which means ones
  const float* mimo_z = nullptr;
  const float* mimo_out = nullptr;
  const float* out_norm = nullptr;  // [heads, head_dim], optional: an RMS norm of each y_r
};

// What both ops work on. All but `states` have one type, float32 or the activation type, and may
// have any alignment.
struct Recurrence {
  RecurrentShape shape;
  RecurrentWeights weights;
  Pairing pairing = Pairing::kNeighbours;  // over the whole of `state`
  Decay decay = Decay::kHeavyTail;
  float a_floor = 0;
  float epsilon = 0;

  ConstTensor z, x;         // [tokens, heads * head_dim]
  ConstTensor b, c;         // [tokens, rank * groups * state]
  ConstTensor dt, a, trap;  // [tokens, heads]
  ConstTensor angles;       // [tokens, shape.angles]
  Tensor states;            // [slots, shape.slot_floats()] float32, with no gaps between rows
  Tensor out;               // [tokens, heads * head_dim]; rows of no run are left alone
};

// Consecutive tokens of one sequence. No run of an op writes a slot that another reads or writes.
struct StateRun {
  int32_t first = 0;    // row
  int32_t tokens = 0;   // 0: the run does nothing
  int32_t source = -1;  // the slot that it starts from, or negative for the empty state
  int32_t target = 0;   // the slot that it ends in; it may be `source`

  // For ScanChunks alone.
  int32_t first_chunk = 0;      // how many the runs before it have
  int32_t snapshot = -1;        // if not negative, a slot for the state after `snapshot_chunks`
  int32_t snapshot_chunks = 0;  // from 1, all of them whole
  int32_t unused = 0;
};

// Takes each run in chunks of shape.chunk tokens, of which the last may be short. Cutting a run in
// two between chunks changes no bit of its output or its state, and a snapshot has the bits of such
// a cut.
struct ScanChunks {
  Recurrence recurrence;
  const StateRun* runs = nullptr;  // [count], none of them empty
  int count = 0;
  int chunks = 0;             // of all runs
  OpScratch scratch;          // of Backend::scan_scratch_bytes()
  ScanPath* taken = nullptr;  // optional, on the host: set as the op is queued
};

// Takes each run a token at a time. Cutting a run in two anywhere changes no bit.
struct StepStates {
  Recurrence recurrence;
  const StateRun* runs = nullptr;  // [count]
  int count = 0;
};

}  // namespace lockstep
