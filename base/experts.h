#pragma once

#include <cstdint>

// The values that describe a mixture of experts.

namespace lockstep {

inline constexpr int kMaxExperts = 512;       // of one layer
inline constexpr int kMaxChosenExperts = 16;  // by one token
inline constexpr int kMaxExpertGroups = 32;

enum class Scoring : uint8_t { kSoftmax, kSigmoid, kSqrtSoftplus };

// How a token's logits become its choice of experts. kernels/routing_rule.h has the arithmetic.
struct RoutingRule {
  int experts = 0;
  int chosen = 0;
  Scoring scoring = Scoring::kSoftmax;
  bool normalize = true;  // the chosen scores are divided by their sum
  float scale = 1;        // and then multiplied by this
  // A token chooses only within its best `chosen_groups` of `groups` equal runs of experts. With
  // several groups, each has at least two experts, and the chosen ones have at least `chosen`.
  int groups = 1;
  int chosen_groups = 1;

  bool operator==(const RoutingRule&) const = default;
};

// Totals for one expert of one layer.
struct ExpertLoad {
  int64_t tokens = 0;
  int64_t reads = 0;  // the batches in which it had a token, and so its weights were read

  bool operator==(const ExpertLoad&) const = default;
};

}  // namespace lockstep
