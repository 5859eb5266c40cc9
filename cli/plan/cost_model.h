#pragma once

#include <cstdint>
#include <span>

#include "base/engine.h"
#include "checkpoint/shard_layout.h"
#include "cli/plan/hardware.h"

// Arithmetic on paper, with nothing measured. A step takes the slowest rank's time at the card's
// ceiling, plus every exchange in turn with no overlap.

namespace lockstep {

// What the rank that receives the most receives.
struct Traffic {
  int exchanges = 0;          // in a step, the head's one included
  int64_t token_bytes = 0;    // for each token, over all layers
  int64_t sampled_bytes = 0;  // for each position drawn from whole logits
  int64_t greedy_bytes = 0;   // for each position of a plain greedy step
};

Traffic traffic_of(const ModelSpec& spec, const ShardLayout& layout, Numerics numerics, bool gpu);

// A greedy step of like sequences.
struct ModelledStep {
  int sequences = 0;
  int tokens = 0;   // computed for each
  int context = 0;  // its length after the step
};

struct StepSeconds {
  double compute = 0;
  double exchange = 0;
};

// `cards` has a GPU for each rank.
StepSeconds time_step(const ModelSpec& spec, const ShardLayout& layout,
                      const EngineOptions& options, std::span<const Card* const> cards,
                      Interconnect link, ModelledStep step);

// As the CUDA backend holds weights.
constexpr DType gpu_weight_type(DType stored) { return is_blocked(stored) ? stored : DType::kBF16; }

}  // namespace lockstep
