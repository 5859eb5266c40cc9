#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "base/engine.h"
#include "cli/plan/hardware.h"
#include "worker/model/slice.h"

// Arithmetic on paper, with nothing measured. A step takes the slowest rank's time at the card's
// ceiling, plus every exchange in turn with no overlap. Tokens choose among the experts at random,
// and every attention group has the same step.

namespace lockstep {

// What the rank that receives the most receives.
struct RankTraffic {
  int exchanges = 0;          // in a step, the head's included
  int64_t token_bytes = 0;    // for each token of its attention group, over all layers
  int64_t sampled_bytes = 0;  // for each position drawn from whole logits
  int64_t greedy_bytes = 0;   // for each position of a plain greedy step
};

struct ModelledRank {
  Slice slice;
  const Card* card = nullptr;
  int64_t expert_bytes = 0;  // of all its routed layers
};

RankTraffic traffic_of(const ModelSpec& spec, std::span<const ModelledRank> ranks, bool gpu);

// A greedy step of like sequences.
struct ModelledStep {
  int sequences = 0;
  int tokens = 0;   // computed for each
  int context = 0;  // its length after the step
  int drafts = 0;   // of those tokens; each is drawn after, as the last known one is
  int rounds = 1;   // in which the experts take the tokens of all attention groups

  int draws() const { return sequences * (1 + drafts); }
};

struct StepSeconds {
  double compute = 0;
  double exchange = 0;
};

// Every rank has a GPU.
StepSeconds time_step(const ModelSpec& spec, std::span<const ModelledRank> ranks, DType cache,
                      Interconnect link, ModelledStep step);

inline double ceiling(const Card& card, double bytes, double flops) {
  return std::max(bytes / card.read_bytes_per_second, flops / card.flops);
}

// As the CUDA backend holds weights.
constexpr DType gpu_weight_type(DType stored) { return is_blocked(stored) ? stored : DType::kBF16; }

}  // namespace lockstep
