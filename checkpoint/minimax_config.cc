#include "checkpoint/minimax_config.h"

#include <algorithm>
#include <span>

#include "checkpoint/model_limits.h"

namespace lockstep {
namespace {

constexpr char kPublishedKey[] = "sparse_attention_config";

// A size of the indexer. The published config has it in an object of its own, which wins.
class IndexerField {
 public:
  IndexerField(const ConfigFields& config, const char* key, const char* published_key)
      : fields_(config.object(kPublishedKey)), key_(published_key) {
    if (fields_.has(key_)) return;
    fields_ = config;
    key_ = key;
  }

  int read(int least, int most, int fallback) const {
    return fields_.integer(key_, least, most).value_or(fallback);
  }

  void refuse(std::string_view why) const { fields_.refuse(key_, why); }

 private:
  ConfigFields fields_;
  const char* key_;
};

void mark_sparse_layers(const ConfigFields& config, std::span<LayerSpec> layers) {
  if (const auto kinds = config.layer_kinds("layer_types", layers.size(),
                                            {"full_attention", "minimax_m3_sparse"})) {
    for (size_t i = 0; i < layers.size(); ++i) layers[i].indexes = (*kinds)[i] != "full_attention";
  } else if (const auto flags = config.object(kPublishedKey)
                                    .layer_integers("sparse_attention_freq", layers.size())) {
    for (size_t i = 0; i < layers.size(); ++i) layers[i].indexes = (*flags)[i] != 0;
  }
}

KeyBlockSpec key_blocks_of(const ConfigFields& config, const ModelSpec& spec) {
  const ConfigFields published = config.object(kPublishedKey);
  published.require_flag("use_sparse_attention", true);
  published.require_text("sparse_score_type", "max");
  published.require_integer("sparse_init_block", 0);

  const IndexerField heads(config, "index_n_heads", "sparse_num_index_heads");
  const IndexerField head_dim(config, "index_head_dim", "sparse_index_dim");
  const IndexerField block(config, "index_block_size", "sparse_block_size");
  const IndexerField selected(config, "index_topk_blocks", "sparse_topk_blocks");
  const IndexerField local(config, "index_local_blocks", "sparse_local_block");
  const KeyBlockSpec sizes{.head_dim = head_dim.read(2, kMaxModelHeadDim, 128),
                           .block = block.read(1, kMaxModelPooling, 128),
                           .selected = selected.read(1, kMaxModelSelected, 16),
                           .local = local.read(0, kMaxModelSelected, 1)};
  if (const int count = heads.read(1, kMaxModelHeads, 4); count != spec.kv_heads) {
    heads.refuse(fmt::format("is {}; only one for each of the {} KV heads is implemented", count,
                             spec.kv_heads));
  }
  if (const int64_t rotary = 2 * std::ssize(spec.rope.inverse_frequencies);
      sizes.head_dim < rotary) {
    head_dim.refuse(fmt::format("is {}, which is less than the {} elements that RoPE turns",
                                sizes.head_dim, rotary));
  }
  if (sizes.head_dim % 2 != 0) {
    head_dim.refuse(fmt::format("is {}; it must be even", sizes.head_dim));
  }
  if (sizes.local > sizes.selected) {
    local.refuse(fmt::format("is {}, but only {} blocks are chosen", sizes.local, sizes.selected));
  }
  return sizes;
}

}  // namespace

void read_minimax(const ConfigFields& config, ModelSpec& spec) {
  // transformers reads none of these, and so would run another model than the one described.
  config.require_flag("use_gemma_norm", true);
  config.require_flag("use_qk_norm", true);
  config.require_text("qk_norm_type", "per_head");
  config.require_flag("attention_output_gate", false);

  const auto gating = [&](const char* key, double fallback) {
    return static_cast<float>(config.number(key, kLeastGating, kMostGating).value_or(fallback));
  };
  spec.gating = {.limit = gating("swiglu_limit", 7),
                 .sharpness = gating("swiglu_alpha", 1.702),
                 .up_offset = 1};
  spec.norm_offset = 1;
  mark_sparse_layers(config, spec.layers);
  if (std::ranges::any_of(spec.layers, &LayerSpec::indexes)) {
    spec.key_blocks = key_blocks_of(config, spec);
  }
}

}  // namespace lockstep
