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
  if (keys == ExpertKeys::kMixtral || keys == ExpertKeys::kMiniMax) {
    return config.has("num_experts") ? "num_experts" : "num_local_experts";
  }
  if (config.has("num_local_experts")) return "num_local_experts";
  if (keys == ExpertKeys::kDeepSeekListed && config.has("num_experts")) return "num_experts";
  return keys == ExpertKeys::kQwen ? "num_experts" : "n_routed_experts";
}

void mark_hashed_layers(const ConfigFields& config, std::span<LayerSpec> layers) {
  const auto kinds =
      config.layer_kinds("mlp_layer_types", layers.size(), {"hash_moe", "moe"}, /*or_more=*/true);
  const size_t first = config.integer("num_hash_layers", 0, kAny).value_or(3);
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i].routed = true;
    layers[i].hashed = kinds ? (*kinds)[i] == "hash_moe" : i < first;
  }
}

void mark_routed_layers(const ConfigFields& config, const Family& family,
                        std::span<LayerSpec> layers) {
  const ExpertKeys keys = family.experts;
  if (keys == ExpertKeys::kHashed) return mark_hashed_layers(config, layers);
  if (keys == ExpertKeys::kDeepSeekListed || keys == ExpertKeys::kMiniMax) {
    if (const auto kinds =
            config.layer_kinds("mlp_layer_types", layers.size(), {"dense", "sparse"})) {
      for (size_t i = 0; i < layers.size(); ++i) layers[i].routed = (*kinds)[i] == "sparse";
      return;
    }
  }
  if (keys == ExpertKeys::kMiniMax) {
    const auto flags = config.layer_integers("moe_layer_freq", layers.size());
    for (size_t i = 0; i < layers.size(); ++i) layers[i].routed = !flags || (*flags)[i] != 0;
    return;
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

float routing_scale(const ConfigFields& config, double fallback) {
  return static_cast<float>(
      config.number("routed_scaling_factor", 0, kMaxRoutingScale).value_or(fallback));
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
  // Here null differs from absent: it means false.
  const bool normalize = config.mentions("norm_topk_prob") ? config.flag("norm_topk_prob") == true
                                                           : defaults.normalize;
  return {.routing = {.experts = count(config, experts_key, defaults.experts),
                      .chosen = count(config, kChosenKey, defaults.chosen),
                      .scoring = Scoring::kSigmoid,
                      .normalize = normalize,
                      .scale = routing_scale(config, defaults.scale),
                      .groups = count(config, "n_group", defaults.groups),
                      .chosen_groups = count(config, "topk_group", defaults.chosen_groups)},
          .intermediate_size = width,
          .shared_intermediate_size = shared * width,
          .correction_bias = true};
}

ExpertsSpec minimax_experts(const ConfigFields& config, const char* experts_key, int width) {
  config.require_text("scoring_func", "sigmoid");
  config.require_flag("use_routing_bias", true);
  config.require_flag("norm_topk_prob", true);
  return {.routing = {.experts = count(config, experts_key, 128),
                      .chosen = count(config, kChosenKey, 4),
                      .scoring = Scoring::kSigmoid,
                      .scale = routing_scale(config, 2)},
          .intermediate_size = width,
          .shared_intermediate_size =
              config.integer("shared_intermediate_size", 0, kMaxModelWidth).value_or(3072),
          .correction_bias = true};
}

ExpertsSpec hashed_experts(const ConfigFields& config, const char* experts_key) {
  config.require_integer("n_shared_experts", 1);
  config.require_flag("norm_topk_prob", true);
  config.require_flag("mlp_bias", false);
  const bool sigmoid = config.text("scoring_func") == "sigmoid";
  if (!sigmoid) config.require_text("scoring_func", "sqrtsoftplus");
  const char* width_key = config.has("intermediate_size") ? "intermediate_size" : kWidthKey;
  const int width = config.integer(width_key, 1, kMaxModelWidth).value_or(2048);
  return {.routing = {.experts = count(config, experts_key, 256),
                      .chosen = count(config, kChosenKey, 6),
                      .scoring = sigmoid ? Scoring::kSigmoid : Scoring::kSqrtSoftplus,
                      .scale = routing_scale(config, 1.5)},
          .intermediate_size = width,
          .shared_intermediate_size = width,
          .correction_bias = true};
}

}  // namespace

Status read_experts(const ConfigFields& config, const Family& family, ModelSpec& spec) {
  const ExpertKeys keys = family.experts;
  if (keys == ExpertKeys::kNone) return {};
  mark_routed_layers(config, family, spec.layers);
  const int usual_width = spec.intermediate_size;
  if (keys == ExpertKeys::kMiniMax) {
    spec.intermediate_size =
        config.integer("dense_intermediate_size", 1, kMaxModelWidth).value_or(12288);
  }
  if (std::ranges::none_of(spec.layers, &LayerSpec::routed)) return config.status();
  const char* experts_key = count_key(config, keys);
  if (keys == ExpertKeys::kMixtral) {
    spec.experts = mixtral_experts(config, experts_key, usual_width);
  } else if (keys == ExpertKeys::kMiniMax) {
    spec.experts = minimax_experts(config, experts_key, usual_width);
  } else if (keys == ExpertKeys::kHashed) {
    spec.experts = hashed_experts(config, experts_key);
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
