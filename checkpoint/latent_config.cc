#include "checkpoint/latent_config.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/model_limits.h"
#include "system/log.h"

namespace lockstep {
namespace {

constexpr int kAny = 1 << 30;
constexpr char kQueryRankKey[] = "q_lora_rank";
constexpr char kRotaryKey[] = "qk_rope_head_dim";
constexpr char kTypesKey[] = "indexer_types";
constexpr char kPatternKey[] = "index_topk_pattern";
constexpr char kOffsetKey[] = "index_skip_topk_offset";

// transformers does not give rms_norm_eps to the norms inside attention.
constexpr float kInnerEpsilon = 1e-6f;

// For a key that published configs have and that other engines read, but transformers does not.
bool fixed_pairing(const ConfigFields& config, const char* key, bool interleaved) {
  if (config.flag(key) == !interleaved) {
    log_warning("config.json: {} is {}, which is ignored, as it is by transformers", key,
                !interleaved);
  }
  return interleaved;
}

// A list or a string of letters. It may go on past the last layer.
void mark_listed(const ConfigFields& config, const char* key, std::span<LayerSpec> layers) {
  const bool letters = std::string_view(key) == kPatternKey && config.is_text(key);
  std::vector<std::string> kinds;
  if (letters) {
    const std::string pattern = config.text(key).value();
    if (pattern.find_first_not_of("FS") != std::string::npos) {
      return config.refuse(key, "must have only the letters F and S");
    }
    for (const char letter : pattern.substr(0, layers.size())) {
      kinds.emplace_back(letter == 'F' ? "full" : "shared");
    }
  } else {
    kinds = config.texts(key).value_or(kinds);
  }
  if (kinds.size() < layers.size()) {
    return config.refuse(
        key, fmt::format("has {} entries, but there are {} layers", kinds.size(), layers.size()));
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i].indexes = kinds[i] == "full";
    if (layers[i].indexes || kinds[i] == "shared") continue;
    config.refuse(key, fmt::format("has '{}'; expected full or shared", kinds[i]));
  }
}

void mark_periodic(const ConfigFields& config, std::span<LayerSpec> layers) {
  const int period = std::max(config.integer("index_topk_freq", -kAny, kAny).value_or(1), 1);
  const int offset = config.integer(kOffsetKey, -kAny, kAny).value_or(2);
  for (int i = 0; i < std::ssize(layers); ++i) {
    layers[i].indexes = std::max(i - offset + 1, 0) % period == 0;
  }
}

void mark_indexing_layers(const ConfigFields& config, Indexers indexers,
                          std::span<LayerSpec> layers) {
  if (indexers == Indexers::kEveryLayer) {
    for (LayerSpec& layer : layers) layer.indexes = true;
    return;
  }
  const char* key = config.has(kTypesKey) ? kTypesKey : kPatternKey;
  if (config.has(key)) {
    mark_listed(config, key, layers);
  } else {
    key = kOffsetKey;
    mark_periodic(config, layers);
  }
  if (!layers.front().indexes) {
    config.refuse(key, "makes the first layer share a selection, but no layer before it has one");
  }
}

IndexerSpec indexer_of(const ConfigFields& config, const LatentDefaults& defaults,
                       const LatentSpec& latent) {
  const IndexerSpec indexer{
      .heads = config.integer("index_n_heads", 1, kMaxModelHeads).value_or(defaults.index_heads),
      .head_dim = config.integer("index_head_dim", 1, kMaxModelHeadDim).value_or(128),
      .selected = config.integer("index_topk", 1, kMaxModelSelected).value_or(2048),
      .interleaved = fixed_pairing(config, "indexer_rope_interleave", defaults.index_interleaved)};
  if (indexer.head_dim < latent.rotary) {
    config.refuse("index_head_dim", fmt::format("is {}, which is less than the {} of {}",
                                                indexer.head_dim, latent.rotary, kRotaryKey));
  }
  if (latent.query_rank == 0) {
    config.refuse(kQueryRankKey, "is null, but the indexer reads the queries' low-rank form");
  }
  return indexer;
}

}  // namespace

void read_latent(const ConfigFields& config, const LatentDefaults& defaults, ModelSpec& spec) {
  spec.kv_heads = 1;
  spec.head_dim = config.integer("v_head_dim", 1, kMaxModelHeadDim).value_or(defaults.value);
  LatentSpec& latent = spec.latent.emplace();
  // Here null differs from absent: it means that queries have no low-rank form.
  latent.query_rank = config.mentions(kQueryRankKey)
                          ? config.integer(kQueryRankKey, 1, kMaxModelWidth).value_or(0)
                          : defaults.query_rank;
  latent.latent = config.integer("kv_lora_rank", 1, kMaxModelLatent).value_or(512);
  latent.plain = config.integer("qk_nope_head_dim", 1, kMaxModelHeadDim).value_or(defaults.plain);
  latent.rotary = config.integer(kRotaryKey, 2, kMaxModelHeadDim).value_or(64);
  if (latent.rotary % 2 != 0) {
    config.refuse(kRotaryKey, fmt::format("is {}; it must be even", latent.rotary));
  }
  latent.softmax_scale = static_cast<float>(1 / std::sqrt(latent.plain + latent.rotary));
  latent.norm_epsilon = kInnerEpsilon;
  config.require_text("scoring_func", "sigmoid");
  if (defaults.indexers == Indexers::kNone) {
    latent.interleaved =
        !config.mentions("rope_interleave") || config.flag("rope_interleave") == true;
    return;
  }
  latent.interleaved = fixed_pairing(config, "rope_interleave", true);
  latent.indexer = indexer_of(config, defaults, latent);
  config.layer_kinds("layer_types", spec.layers.size(), {"deepseek_sparse_attention"});
  mark_indexing_layers(config, defaults.indexers, spec.layers);
}

void read_predictor(const ConfigFields& config, const LatentDefaults& defaults, ModelSpec& spec) {
  const char* key =
      config.has("num_nextn_predict_layers") ? "num_nextn_predict_layers" : "num_mtp_layers";
  if (config.integer(key, 0, kMaxLayers).value_or(defaults.predictors) == 0) return;
  // It is always routed, and a model is not made a mixture of experts for its drafts alone.
  if (!spec.experts) return;
  // It has an indexer even where the layers before it share one.
  spec.predictor = LayerSpec{
      .routed = true, .indexes = spec.latent.value().indexer.has_value(), .predicts = true};
}

}  // namespace lockstep
