#pragma once

#include <array>
#include <string>

#include "kernels/recurrent_ops.h"
#include "tests/kernels/matrix/on_device.h"

namespace lockstep {

// A layer, and how its tensors lie in memory.
struct RecurrentCase {
  RecurrentShape shape;
  ScanKernel kernel = ScanKernel::kGeneric;  // of both stages, on a GPU in bf16
  Pairing pairing = Pairing::kNeighbours;
  Decay decay = Decay::kHeavyTail;
  std::array<Padding, 2> paddings = {kDense, kDense};  // the op's tensors take turns
  bool out_norm = false;
  bool mimo = shape.rank > 1;

  std::string name() const;
};

// The weights and inputs of a Recurrence, on the host. Even heads remember for several chunks and
// often meet the floor. Odd heads forget within a few tokens, and have `a` on both sides of 0.
struct RecurrentInputs {
  static constexpr float kFloor = 0.07f;
  static constexpr float kEpsilon = 0.05f;

  RecurrentInputs(const RecurrentCase& layer, DType type, int tokens);

  RecurrentInputs of_heads(Range heads) const;

  RecurrentCase layer;
  DType type;
  Matrix z, x, b, c, dt, a, trap, angles;
  Matrix b_norm, c_norm;
  // These have a row for each head.
  Matrix dt_bias, skip, b_bias, c_bias, mimo_x, mimo_z, mimo_out, out_norm;
};

// What the ops write. The padding after a head's angles is always NaN here.
struct RecurrentMemory {
  RecurrentMemory of_heads(const RecurrentShape& shape, Range heads) const;

  Matrix out;
  Matrix states;
};

testing::AssertionResult same_bits(const RecurrentMemory& got, const RecurrentMemory& expected);

}  // namespace lockstep
