#include "checkpoint/pooled_config.h"

#include <algorithm>

#include "checkpoint/model_limits.h"
#include "checkpoint/rope_config.h"

namespace lockstep {
namespace {

constexpr char kWindowOnly[] = "sliding_attention";
constexpr char kIndexed[] = "compressed_sparse_attention";
constexpr char kHeavy[] = "heavily_compressed_attention";
constexpr int kHeavyRatio = 128;

// As in transformers, a ratio only names a kind of layer, whose rate other keys may change.
std::vector<std::string> attention_kinds(const ConfigFields& config, size_t layers) {
  if (auto kinds = config.layer_kinds("layer_types", layers, {kWindowOnly, kIndexed, kHeavy},
                                      /*or_more=*/true)) {
    return *kinds;
  }
  const char* key = "compress_ratios";
  const auto ratios = config.layer_integers(key, layers);
  std::vector<std::string> kinds;
  for (size_t i = 0; i < layers; ++i) {
    const int64_t usual = i > 2 && i % 2 == 1 ? kIndexedRatio : kHeavyRatio;
    const int64_t ratio = ratios ? (*ratios)[i] : usual;
    if (ratio != 0 && ratio != kIndexedRatio && ratio != kHeavyRatio) {
      config.refuse(key, fmt::format("has {}; expected 0, 4 or 128", ratio));
    }
    kinds.emplace_back(ratio == 0 ? kWindowOnly : ratio == kIndexedRatio ? kIndexed : kHeavy);
  }
  return kinds;
}

void mark_layers(const ConfigFields& config, std::span<LayerSpec> layers) {
  const auto rate = [&](const char* kind, const char* older_key, int fallback) {
    const auto listed = config.object("compress_rates").integer(kind, 1, kMaxModelPooling);
    return config.integer(older_key, 1, kMaxModelPooling).value_or(listed.value_or(fallback));
  };
  const int indexed = rate(kIndexed, "compress_rate_csa", kIndexedRatio);
  const int heavy = rate(kHeavy, "compress_rate_hca", kHeavyRatio);
  const int window = config.integer("sliding_window", 1, kMaxWindow).value_or(128);
  const std::vector<std::string> kinds = attention_kinds(config, layers.size());
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i].window = window;
    layers[i].indexes = kinds[i] == kIndexed;
    if (kinds[i] != kWindowOnly) layers[i].pooling = layers[i].indexes ? indexed : heavy;
  }
}

PooledSpec sizes_of(const ConfigFields& config) {
  return {
      .query_rank = config.integer("q_lora_rank", 1, kMaxModelWidth).value_or(1024),
      .output_groups = config.integer("o_groups", 1, kMaxModelHeads).value_or(8),
      .output_rank = config.integer("o_lora_rank", 1, kMaxModelLatent).value_or(1024),
      .indexer = {.heads = config.integer("index_n_heads", 1, kMaxModelHeads).value_or(64),
                  .head_dim = config.integer("index_head_dim", 1, kMaxModelHeadDim).value_or(128),
                  .selected = config.integer("index_topk", 1, kMaxModelSelected).value_or(512),
                  .interleaved = true}};
}

StreamsSpec streams_of(const ConfigFields& config) {
  return {.count = config.integer("hc_mult", 1, kMaxModelStreams).value_or(4),
          .iterations = config.integer("hc_sinkhorn_iters", 1, kMaxStreamIterations).value_or(20),
          .epsilon = static_cast<float>(config.number("hc_eps", 0, 1).value_or(1e-6))};
}

}  // namespace

Status read_pooled(const ConfigFields& config, const Family& family, ModelSpec& spec) {
  config.require_integer("num_key_value_heads", 1);
  config.require_flag("attention_bias", false);
  spec.kv_heads = 1;
  spec.streams = streams_of(config);
  spec.gating.limit =
      static_cast<float>(config.number("swiglu_limit", kLeastGating, kMostGating).value_or(10));
  mark_layers(config, spec.layers);
  const PooledSpec& sizes = spec.pooled.emplace(sizes_of(config));
  LS_TRY(read_rope(config, family, spec));
  if (spec.heads % sizes.output_groups != 0) {
    config.refuse("o_groups", fmt::format("is {}, which does not divide the {} attention heads",
                                          sizes.output_groups, spec.heads));
  }
  if (std::ranges::any_of(spec.layers, &LayerSpec::indexes) &&
      sizes.indexer.head_dim < sizes.rotary) {
    config.refuse("index_head_dim",
                  fmt::format("is {}, which is less than the {} elements that RoPE turns",
                              sizes.indexer.head_dim, sizes.rotary));
  }
  return config.status();
}

}  // namespace lockstep
