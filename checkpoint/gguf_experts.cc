#include "checkpoint/gguf_experts.h"

#include <fmt/format.h>

#include <algorithm>

#include "checkpoint/model_limits.h"
#include "checkpoint/routing_limits.h"

namespace lockstep {
namespace {

constexpr int kAny = 1 << 30;
constexpr RoutingKeys kKeys{"expert_count", "expert_used_count", "expert_group_count",
                            "expert_group_used_count"};
constexpr char kWidthKey[] = "expert_feed_forward_length";

// The values of expert_gating_func.
constexpr int kSoftmaxGating = 1;
constexpr int kSigmoidGating = 2;
constexpr int kSqrtSoftplusGating = 4;

// Absent, it is 0.
Result<int> count_of(const GgufModel& model, std::string_view name, int most = kAny) {
  return model.metadata.integer(model.key(name), 0, most, 0);
}

// Unless an architecture has keys for more, scores are a softmax and the weights are normalised.
Result<RoutingRule> read_rule(const GgufModel& model) {
  RoutingRule rule;
  LS_ASSIGN(rule.experts, model.size(kKeys.experts, kAny));
  LS_ASSIGN(rule.chosen, model.size(kKeys.chosen, kAny));
  LS_ASSIGN(const int groups, count_of(model, kKeys.groups));
  if (groups > 1) {
    rule.groups = groups;
    LS_ASSIGN(rule.chosen_groups, model.size(kKeys.chosen_groups, kAny));
  }
  const auto fault = fault_of(rule, kKeys);
  if (fault) return model.metadata.refuse(model.key(fault->key), fault->why);
  return rule;
}

// `first_scored` is the first layer that chooses its experts by their scores.
Status read_deepseek_options(const GgufModel& model, int first_scored, int usual_gating,
                             ExpertsSpec& experts) {
  const GgufMetadata& metadata = model.metadata;
  LS_ASSIGN(experts.intermediate_size, model.size(kWidthKey, kMaxModelWidth));
  LS_ASSIGN(const int shared,
            count_of(model, "expert_shared_count", kMaxModelWidth / experts.intermediate_size));
  experts.shared_intermediate_size = shared * experts.intermediate_size;
  experts.correction_bias =
      model.tensors.contains(fmt::format("blk.{}.exp_probs_b.bias", first_scored));

  RoutingRule& rule = experts.routing;
  LS_ASSIGN(rule.normalize, metadata.flag(model.key("expert_weights_norm"), false));
  LS_ASSIGN(const double scale,
            metadata.number(model.key("expert_weights_scale"), 0, kMaxRoutingScale, 0));
  if (scale != 0) rule.scale = static_cast<float>(scale);
  const std::string key = model.key("expert_gating_func");
  LS_ASSIGN(const int gating, metadata.integer(key, 0, kAny, usual_gating));
  if (gating != kSoftmaxGating && gating != kSigmoidGating && gating != kSqrtSoftplusGating) {
    return metadata.refuse(
        key,
        fmt::format("is {}; only 1 (softmax), 2 (sigmoid) and 4 (sqrt-softplus) are implemented",
                    gating));
  }
  rule.scoring = gating == kSigmoidGating   ? Scoring::kSigmoid
                 : gating == kSoftmaxGating ? Scoring::kSoftmax
                                            : Scoring::kSqrtSoftplus;
  return {};
}

}  // namespace

Status read_gguf_experts(const GgufModel& model, ModelSpec& spec) {
  const std::string& architecture = model.architecture;
  if (architecture != "qwen3moe" && architecture != "dots1" &&
      architecture != kPooledArchitecture) {
    LS_ASSIGN(const int count, count_of(model, kKeys.experts));
    if (count == 0) return {};
    if (architecture != "llama") {
      return model.metadata.refuse(
          model.key(kKeys.experts),
          fmt::format("is {}, but a {} has no experts", count, architecture));
    }
  }
  ExpertsSpec experts{.intermediate_size = spec.intermediate_size};
  LS_ASSIGN(experts.routing, read_rule(model));
  int first_routed = 0;
  if (architecture == "qwen3moe") {
    LS_ASSIGN(experts.intermediate_size,
              model.size(kWidthKey, kMaxModelWidth,
                         std::max(1, spec.intermediate_size / experts.routing.chosen)));
  } else if (architecture == "dots1") {
    LS_ASSIGN(first_routed, count_of(model, "leading_dense_block_count"));
    LS_TRY(read_deepseek_options(model, first_routed, kSigmoidGating, experts));
  } else if (architecture == kPooledArchitecture) {
    LS_ASSIGN(const int hashed, model.metadata.integer(model.key("hash_layer_count"), 0, kAny));
    for (int i = 0; i < std::ssize(spec.layers); ++i) spec.layers[i].hashed = i < hashed;
    LS_TRY(read_deepseek_options(model, hashed, kSqrtSoftplusGating, experts));
  }
  for (int i = first_routed; i < std::ssize(spec.layers); ++i) spec.layers[i].routed = true;
  if (spec.layers.back().routed) spec.experts = experts;
  if (first_routed == 0) spec.intermediate_size = 0;
  return {};
}

}  // namespace lockstep
