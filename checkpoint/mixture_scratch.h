#pragma once

#include <cstdint>

#include "checkpoint/model_spec.h"
#include "checkpoint/shard_layout.h"

namespace lockstep {

// The device memory in which one rank runs its routed layers, all in turn. A shared expert also
// uses the dense MLP's, which is not counted here.
struct MixtureScratch {
  // The most tokens, of all attention groups together, that the rank's experts take at once.
  int batch_tokens = 0;

  // The rest are bytes. With several sets of experts, the first two also hold records and replies
  // on their way, whenever the experts do not need them.
  int64_t inputs = 0;     // ExpertsUp::scratch
  int64_t outputs = 0;    // ExpertsDown::out
  int64_t activated = 0;  // ExpertsDown::x
  int64_t inbox = 0;      // the records of one batch
  // Logits, choices, their orders and counts, the shared expert's result, and the products of a
  // gate and an up that differ in type. It is an upper bound.
  int64_t other = 0;

  int64_t bytes() const { return inputs + outputs + activated + inbox + other; }
};

// `spec` has experts, and `max_tokens` is the most that one attention group has in a step.
MixtureScratch mixture_scratch(const ModelSpec& spec, Parallelism parallelism,
                               const ExpertShard& shard, DType activations, int max_tokens);

}  // namespace lockstep
