#include "checkpoint/experts_config.h"

#include <algorithm>

#include "checkpoint/model_limits.h"
#include "checkpoint/routing_limits.h"

namespace lockstep {
namespace {

constexpr int kAny = 1 << 30;
constexpr char kChosenKey[] = "num_experts_per_tok";
constexpr char kWidthKey[] = "moe_intermediate_size";

// Each family has a second name for its count of experts, which wins.
const char* count_key(const ConfigFields& config, ExpertKeys keys) {
  if (keys == ExpertKeys::kMixtral) {
    return config.has("num_experts") ? "num_experts" : "num_local_experts";
  }
  if (config.has("num_local_experts")) return "num_local_experts";
  if (keys == ExpertKeys::kDeepSeekListed && config.has("num_experts")) return "num_experts";
  return keys == ExpertKeys::kQwen ? "num_experts" : "n_routed_experts";
}

void mark_routed_layers(const ConfigFields& config, const Family& family,
                        std::span<LayerSpec> layers) {
  const ExpertKeys keys = family.experts;
  if (keys == ExpertKeys::kDeepSeekListed) {
    if (const auto kinds =
            config.layer_kinds("mlp_layer_types", layers.size(), {"dense", "sparse"})) {
      for (size_t i = 0; i < layers.size(); ++i) layers[i].routed = (*kinds)[i] == "sparse";
      return;
    }
  }
  int first = 0;
  int step = 1;
  std::vector<int64_t> dense;
  if (keys == ExpertKeys::kQwen) {
    if (config.integer(count_key(config, keys), 0, kAny) == 0) return;
    step = config.integer("decoder_sparse_step", 1, kAny).value_or(1);
    dense = config.integers("mlp_only_layers");
  } else if (keys != ExpertKeys::kMixtral) {
    first = config.integer("first_k_dense_replace", 0, kAny).value_or(family.deepseek.dense_layers);
  }
  for (int i = first; i < std::ssize(layers); ++i) {
    layers[i].routed = (i + 1) % step == 0 && std::ranges::count(dense, i) == 0;
  }
}

int count(const ConfigFields& config, const char* key, std::optional<int> fallback) {
  const std::optional<int> value = config.integer(key, 1, kAny);
  if (!value && !fallback) config.refuse(key, "is missing");
  return value.value_or(fallback.value_or(1));
}

ExpertsSpec mixtral_experts(const ConfigFields& config, const char* experts_key, int width) {
  return {
      .routing = {.experts = count(config, experts_key, 8), .chosen = count(config, kChosenKey, 2)},
      .intermediate_size = width};
}

ExpertsSpec qwen_experts(const ConfigFields& config, const char* experts_key) {
  return {.routing = {.experts = count(config, experts_key, 128),
                      .chosen = count(config, kChosenKey, 8),
                      .normalize = config.flag("norm_topk_prob").value_or(false)},
          .intermediate_size = config.integer(kWidthKey, 1, kMaxModelWidth).value_or(768)};
}

ExpertsSpec deepseek_experts(const ConfigFields& config, const char* experts_key,
                             const DeepSeekDefaults& defaults) {
  const int width = config.integer(kWidthKey, 1, kMaxModelWidth).value_or(defaults.width);
  const int shared =
      config.integer("n_shared_experts", 0, kMaxModelWidth / width).value_or(defaults.shared);
  const double scale =
      config.number("routed_scaling_factor", 0, kMaxRoutingScale).value_or(defaults.scale);
  // Here null differs from absent: it means false.
  const bool normalize = config.mentions("norm_topk_prob") ? config.flag("norm_topk_prob") == true
                                                           : defaults.normalize;
  return {.routing = {.experts = count(config, experts_key, defaults.experts),
                      .chosen = count(config, kChosenKey, defaults.chosen),
                      .scoring = Scoring::kSigmoid,
                      .normalize = normalize,
                      .scale = static_cast<float>(scale),
                      .groups = count(config, "n_group", defaults.groups),
                      .chosen_groups = count(config, "topk_group", defaults.chosen_groups)},
          .intermediate_size = width,
          .shared_intermediate_size = shared * width,
          .correction_bias = true};
}

}  // namespace

Status read_experts(const ConfigFields& config, const Family& family, ModelSpec& spec) {
  const ExpertKeys keys = family.experts;
  if (keys == ExpertKeys::kNone) return {};
  mark_routed_layers(config, family, spec.layers);
  if (std::ranges::none_of(spec.layers, &LayerSpec::routed)) return config.status();
  const char* experts_key = count_key(config, keys);
  if (keys == ExpertKeys::kMixtral) {
    spec.experts = mixtral_experts(config, experts_key, spec.intermediate_size);
  } else if (keys == ExpertKeys::kQwen) {
    spec.experts = qwen_experts(config, experts_key);
  } else {
    spec.experts = deepseek_experts(config, experts_key, family.deepseek);
  }
  const RoutingKeys names{experts_key, kChosenKey, "n_group", "topk_group"};
  if (const auto fault = fault_of(spec.experts->routing, names)) {
    config.refuse(fault->key, fault->why);
  }
  if (std::ranges::all_of(spec.layers, &LayerSpec::routed)) spec.intermediate_size = 0;
  return config.status();
}

}  // namespace lockstep
