#pragma once

#include "checkpoint/shard_layout.h"

namespace lockstep {

// How the projections that end a block's two halves, attention output and down, are divided.
// All other matrices are divided by outputs.
enum class Split {
  // Each element is computed whole on one rank and gathered, so the rank count changes no bit.
  kOutputs,
  // Each rank multiplies the inputs that it made, and the results are summed. This halves the
  // exchanges, and the sum's rounding depends on the rank count.
  kInputs,
};

// The part of a model that one rank holds.
struct Slice {
  ShardLayout layout;
  int rank = 0;
  Split split = Split::kOutputs;

  int ranks() const { return static_cast<int>(layout.heads.size()); }
};

}  // namespace lockstep
