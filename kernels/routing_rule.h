#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "base/experts.h"

// How a token chooses its experts, in float32, on every backend.
//
// 1. Scores are the softmax of the logits, the sigmoid of each, or the root of each one's softplus.
// 2. An expert's merit is its score plus its bias. Without a bias or groups it is its logit, which
//    ranks alike and cannot underflow into a tie.
// 3. With several groups, a group's merit is the sum of its two best. Only the best groups go on.
// 4. The best experts are chosen, best first. In both rankings NaN counts as -inf, -0 equals +0,
//    and ties go to the lower index. A table replaces steps 2 to 4, and gives its own order.
// 5. Their scores are summed in that order, from zero, and routing_weight() gives each its weight.

namespace lockstep {

// Above this, softplus is the logit itself.
inline constexpr float kLinearSoftplus = 20;

// A checkpoint may have any table, and no op may leave its bounds because of it.
constexpr int listed_expert(const RoutingRule& rule, int entry) {
  return entry >= 0 && entry < rule.experts ? entry : 0;
}

constexpr bool ranks_by_logit(const RoutingRule& rule, bool has_bias) {
  return !has_bias && rule.groups == 1;
}

// Orders as the merits do, and is never 0.
constexpr uint32_t merit_key(float merit) {
  constexpr float kWorst = -std::numeric_limits<float>::infinity();
  const auto bits = std::bit_cast<uint32_t>(merit > kWorst ? merit + 0.0f : kWorst);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

constexpr float routing_weight(const RoutingRule& rule, float score, float sum) {
  // Sigmoids can all underflow.
  return (rule.normalize ? score / (sum + 1e-20f) : score) * rule.scale;
}

}  // namespace lockstep
