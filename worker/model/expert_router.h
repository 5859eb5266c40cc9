#pragma once

#include "worker/model/mixture.h"

namespace lockstep {

// The scratch in which tokens choose their experts, and the ops that do so.
class ExpertRouter {
 public:
  explicit ExpertRouter(const RoutingRule& rule) : rule_(rule) {}

  Status reserve(int max_tokens, Arena& arena) {
    LS_ASSIGN(logits_, arena.aligned(DType::kF32, max_tokens, rule_.experts));
    LS_ASSIGN(choices_, arena.array<ExpertChoice>(int64_t{max_tokens} * rule_.chosen));
    return {};
  }

  Matmul logits(const MixtureWeights& weights, ConstTensor x) const {
    return {.x = x,
            .weight = weights.router,
            .out = logits_.first_rows(x.rows),
            .role = MatmulRole::kRouter};
  }

  // For those of the step's tokens that logits() was given.
  ChooseExperts choose(const MixtureWeights& weights, const Step& step, Range tokens) const {
    const int count = static_cast<int>(tokens.size());
    return {.rule = rule_,
            .logits = logits_.first_rows(count),
            .bias = weights.correction_bias,
            .slots = step.groups.front().slots + tokens.begin,
            .out = choices({0, count}),
            .table = {weights.table.row<float>(0), weights.table.rows, step.ids + tokens.begin,
                      step.fed}};
  }

  // Counted from the first that chose.
  ExpertChoices choices(Range tokens) const {
    return {choices_ + tokens.begin * rule_.chosen, static_cast<int>(tokens.size()), rule_.chosen,
            rule_.chosen};
  }

 private:
  RoutingRule rule_;
  Tensor logits_;
  ExpertChoice* choices_ = nullptr;
};

}  // namespace lockstep
