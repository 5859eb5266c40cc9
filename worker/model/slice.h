#pragma once

#include "checkpoint/shard_layout.h"

namespace lockstep {

// How the projections that end a block's two halves, attention output and down, are divided.
// All other matrices, and all of an expert's, are divided by outputs.
enum class Split {
  // Each element is computed whole on one rank and gathered, so the rank count changes no bit.
  kOutputs,
  // Each rank multiplies the inputs that it made, and the results are summed. This halves the
  // exchanges, and the sum's rounding depends on the rank count.
  kInputs,
};

// The part of a model that one rank holds.
struct Slice {
  ShardLayout layout;  // of its attention group
  int rank = 0;        // in that group
  Split split = Split::kOutputs;

  Parallelism parallelism;
  int replica_rank = 0;
  std::vector<ExpertShard> experts;  // as in ReplicaLayout

  int ranks() const { return static_cast<int>(layout.heads.size()); }
  int group() const { return replica_rank / parallelism.tensor; }
  const ExpertShard& own_experts() const { return experts.at(replica_rank); }
};

}  // namespace lockstep
