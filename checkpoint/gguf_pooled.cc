#include "checkpoint/gguf_pooled.h"

#include <fmt/format.h>

#include <algorithm>

#include "checkpoint/model_limits.h"
#include "checkpoint/pooled_config.h"

namespace lockstep {
namespace {

Status mark_layers(const GgufModel& model, std::span<LayerSpec> layers) {
  LS_ASSIGN(const int window, model.size("attention.sliding_window", kMaxWindow));
  const std::string key = model.key("attention.compress_ratios");
  LS_ASSIGN(const std::vector<int64_t> ratios, model.metadata.integers(key));
  if (ratios.size() < layers.size()) {
    return model.metadata.refuse(
        key, fmt::format("has {} entries, but there are {} layers", ratios.size(), layers.size()));
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    if (ratios[i] < 0 || ratios[i] > kMaxModelPooling) {
      return model.metadata.refuse(
          key, fmt::format("has {}; expected 0 to {}", ratios[i], kMaxModelPooling));
    }
    layers[i].window = window;
    layers[i].pooling = static_cast<int>(ratios[i]);
    layers[i].indexes = ratios[i] == kIndexedRatio;
  }
  return {};
}

Result<PooledSpec> sizes_of(const GgufModel& model, const ModelSpec& spec) {
  const auto refuse = [&](const char* name, int value, const std::string& why) {
    return model.metadata.refuse(model.key(name), fmt::format("is {}{}", value, why));
  };
  if (spec.kv_heads != 1) {
    return refuse("attention.head_count_kv", spec.kv_heads, "; only 1 is implemented");
  }
  PooledSpec sizes{.indexer = {.interleaved = true}};
  IndexerSpec& indexer = sizes.indexer;
  const char* rotary = "rope.dimension_count";
  const char* groups = "attention.output_group_count";
  const char* index_size = "attention.indexer.key_length";
  LS_ASSIGN(sizes.query_rank, model.size("attention.q_lora_rank", kMaxModelWidth));
  LS_ASSIGN(sizes.rotary, model.size(rotary, spec.head_dim));
  LS_ASSIGN(sizes.output_groups, model.size(groups, kMaxModelHeads));
  LS_ASSIGN(sizes.output_rank, model.size("attention.output_lora_rank", kMaxModelLatent));
  LS_ASSIGN(indexer.heads, model.size("attention.indexer.head_count", kMaxModelHeads));
  LS_ASSIGN(indexer.head_dim, model.size(index_size, kMaxModelHeadDim));
  LS_ASSIGN(indexer.selected, model.size("attention.indexer.top_k", kMaxModelSelected));
  if (sizes.rotary % 2 != 0) return refuse(rotary, sizes.rotary, "; it must be even");
  if (spec.heads % sizes.output_groups != 0) {
    return refuse(groups, sizes.output_groups,
                  fmt::format(", which does not divide the {} attention heads", spec.heads));
  }
  if (std::ranges::any_of(spec.layers, &LayerSpec::indexes) && indexer.head_dim < sizes.rotary) {
    return refuse(
        index_size, indexer.head_dim,
        fmt::format(", which is less than the {} elements that RoPE turns", sizes.rotary));
  }
  return sizes;
}

Result<StreamsSpec> streams_of(const GgufModel& model) {
  StreamsSpec streams;
  LS_ASSIGN(streams.count, model.size("hyper_connection.count", kMaxModelStreams));
  LS_ASSIGN(streams.iterations,
            model.size("hyper_connection.sinkhorn_iterations", kMaxStreamIterations));
  LS_ASSIGN(const double epsilon,
            model.metadata.number(model.key("hyper_connection.epsilon"), 0, 1));
  streams.epsilon = static_cast<float>(epsilon);
  return streams;
}

// A file has a limit for each layer's routed experts, and may have one for its shared expert.
Result<Gating> gating_of(const GgufModel& model) {
  std::optional<double> limit;
  for (const char* name : {"swiglu_clamp_exp", "swiglu_clamp_shexp"}) {
    const std::string key = model.key(name);
    if (limit && !model.metadata.has(key)) break;
    LS_ASSIGN(const std::vector<double> limits, model.metadata.numbers(key));
    if (limits.empty() || !(limits[0] >= kLeastGating && limits[0] <= kMostGating)) {
      return model.metadata.refuse(key, "must have a positive number for each layer");
    }
    limit = limit.value_or(limits[0]);
    if (std::ranges::count(limits, *limit) != std::ssize(limits)) {
      return model.metadata.refuse(key, "differs between MLPs, which is not implemented");
    }
  }
  return Gating{.limit = static_cast<float>(limit.value())};
}

}  // namespace

Status read_gguf_pooled(const GgufModel& model, ModelSpec& spec) {
  LS_TRY(mark_layers(model, spec.layers));
  LS_ASSIGN(spec.pooled, sizes_of(model, spec));
  LS_ASSIGN(spec.streams, streams_of(model));
  LS_ASSIGN(spec.gating, gating_of(model));
  return {};
}

}  // namespace lockstep
