#include "checkpoint/config.h"

#include <algorithm>
#include <set>

#include "checkpoint/config_fields.h"
#include "checkpoint/experts_config.h"
#include "checkpoint/family.h"
#include "checkpoint/gguf_spec.h"
#include "checkpoint/latent_config.h"
#include "checkpoint/locate.h"
#include "checkpoint/mamba_config.h"
#include "checkpoint/mamba_places.h"
#include "checkpoint/minimax_config.h"
#include "checkpoint/model_limits.h"
#include "checkpoint/pooled_config.h"
#include "checkpoint/quantization_config.h"
#include "checkpoint/rope_config.h"
#include "checkpoint/weight_files.h"
#include "system/log.h"

namespace lockstep {
namespace {

constexpr char kTextKey[] = "text_config";

Result<const Family*> family_of(const ConfigFields& config) {
  const auto model_type = config.text("model_type");
  if (const Family* family = family_named(model_type.value_or(""))) return family;
  std::string known;
  for (const Family& family : families()) {
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.model_type);
  }
  const std::string found = model_type ? fmt::format("'{}'", *model_type) : "missing";
  config.refuse(
      "model_type",
      fmt::format(
          "is {}; the types implemented are {}, and Mamba-3, whose config has ssm_cfg in its place",
          found, known));
  return Failure(config.status().error());
}

void refuse_unimplemented(const ConfigFields& config, const Family& family) {
  const auto classes = config.texts("architectures").value_or(std::vector<std::string>{});
  const auto generates = [](const std::string& name) { return name.ends_with("ForCausalLM"); };
  if (!classes.empty() && std::ranges::none_of(classes, generates)) {
    config.refuse("architectures",
                  fmt::format("names {}, which is not a causal language model", classes[0]));
  }
  const auto activation = config.text("hidden_act");
  const bool clipped = family.lineage == Lineage::kMiniMaxM3 && activation == "swigluoai";
  if (!clipped && activation != "swish") config.require_text("hidden_act", "silu");
  if (config.flag("is_causal") == false) {
    config.refuse("is_causal", "is false; only causal attention is implemented");
  }
  if (!config.object("per_layer_config").empty()) {
    config.refuse("per_layer_config", "is set, but sizes that differ by layer are not implemented");
  }
}

void read_heads(const ConfigFields& config, const Family& family, ModelSpec& spec) {
  // Here null differs from absent: it means one KV head for each head.
  spec.kv_heads =
      config.mentions("num_key_value_heads")
          ? config.integer("num_key_value_heads", 1, kMaxModelHeads).value_or(spec.heads)
          : family.kv_heads.value_or(spec.heads);
  if (spec.heads % spec.kv_heads != 0) {
    config.refuse("num_key_value_heads",
                  fmt::format("is {}, which does not divide the {} attention heads", spec.kv_heads,
                              spec.heads));
  }
  if (!config.has("head_dim") && !family.head_dim && spec.hidden_size % spec.heads != 0) {
    config.refuse("hidden_size", fmt::format("is {}, which {} attention heads do not divide",
                                             spec.hidden_size, spec.heads));
  }
  spec.head_dim = config.integer("head_dim", 2, kMaxModelHeadDim)
                      .value_or(family.head_dim.value_or(spec.hidden_size / spec.heads));
  if (spec.head_dim % 2 != 0 || spec.head_dim > kMaxModelHeadDim) {
    config.refuse("head_dim", fmt::format("is {}; it must be even and at most {}", spec.head_dim,
                                          kMaxModelHeadDim));
  }
}

Status read_sizes(const ConfigFields& config, const Family& family, ModelSpec& spec) {
  spec.vocab_size = config.integer("vocab_size", 1, kMaxVocabulary).value_or(family.vocab_size);
  spec.hidden_size = config.integer("hidden_size", 1, kMaxModelWidth).value_or(family.hidden_size);
  spec.intermediate_size =
      config.integer("intermediate_size", 1, kMaxModelWidth).value_or(family.intermediate_size);
  spec.layers.resize(config.integer("num_hidden_layers", 1, kMaxLayers).value_or(family.layers));
  spec.max_positions = config.integer("max_position_embeddings", 1, kMaxModelPositions)
                           .value_or(family.max_positions);
  spec.heads = config.integer("num_attention_heads", 1, kMaxModelHeads).value_or(family.heads);
  if (family.latent) {
    read_latent(config, *family.latent, spec);
  } else {
    read_heads(config, family, spec);
  }
  return config.status();
}

// 0 if no layer can slide.
int window_size(const ConfigFields& config, const Family& family) {
  if (family.windows_opt_in && config.flag("use_sliding_window") != true) return 0;
  if (!config.mentions("sliding_window")) return family.window;
  return config.integer("sliding_window", 1, kMaxWindow).value_or(0);
}

void read_windows(const ConfigFields& config, const Family& family, std::span<LayerSpec> layers) {
  if (family.windows == Windows::kNever) return;
  const int window = window_size(config, family);
  const auto types = family.windows == Windows::kEveryLayer
                         ? std::nullopt
                         : config.layer_kinds("layer_types", layers.size(),
                                              {"sliding_attention", "full_attention"});
  if (!types) {
    const size_t first =
        family.windows == Windows::kUpperLayers && window > 0
            ? config.integer("max_window_layers", 0, 1 << 30).value_or(family.max_window_layers)
            : 0;
    for (size_t i = first; i < layers.size(); ++i) layers[i].window = window;
    return;
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    if ((*types)[i] != "sliding_attention") continue;
    if (window == 0) config.refuse("layer_types", "has sliding layers, but no window is in use");
    layers[i].window = window;
  }
}

bool has_bias(const ConfigFields& config, Bias bias, const char* key) {
  return bias == Bias::kAlways || (bias == Bias::kConfigured && config.flag(key) == true);
}

DType dtype_of(const ConfigFields& whole) {
  const bool stated = whole.has("dtype") || whole.has("torch_dtype");
  const ConfigFields config = stated ? whole : whole.object(kTextKey);
  const char* key = config.has("dtype") ? "dtype" : "torch_dtype";
  const std::string name = config.text(key).value_or("bfloat16");
  if (name == "float32" || name == "float") return DType::kF32;
  if (name == "float16" || name == "half") return DType::kF16;
  if (name != "bfloat16") {
    config.refuse(key, fmt::format("is '{}'; expected bfloat16, float16 or float32", name));
  }
  return DType::kBF16;
}

Status read_eos_ids(const std::filesystem::path& folder, const ConfigFields& config,
                    std::optional<TokenId> usual, ModelSpec& spec) {
  std::vector<ConfigFields> sources{config};
  if (auto generation = ConfigFields::read(folder / "generation_config.json")) {
    sources.push_back(*generation);
  } else if (generation.error().code != ErrorCode::kNotFound) {
    return Failure(generation.error());
  }
  std::set<int64_t> ids;
  for (const ConfigFields& source : sources) {
    for (const int64_t id : source.integers("eos_token_id")) ids.insert(id);
    LS_TRY(source.status());
  }
  if (ids.empty() && !config.mentions("eos_token_id") && usual) ids.insert(*usual);
  // An id outside the vocabulary is never sampled.
  spec.eos_ids.assign(ids.lower_bound(0), ids.lower_bound(spec.vocab_size));
  return {};
}

// The config that transformers writes.
Status read_transformer(const std::filesystem::path& folder, const ConfigFields& whole,
                        ModelSpec& spec) {
  LS_ASSIGN(const Family* family, family_of(whole));
  const ConfigFields config = family->multimodal ? whole.object(kTextKey) : whole;
  refuse_unimplemented(config, *family);

  spec.model_type = family->model_type;
  LS_TRY(read_sizes(config, *family, spec));
  LS_TRY(read_experts(config, *family, spec));
  if (family->latent) read_predictor(config, *family->latent, spec);
  LS_TRY(family->lineage == Lineage::kDeepSeekV4 ? read_pooled(config, *family, spec)
                                                 : read_rope(config, *family, spec));
  if (family->lineage == Lineage::kMiniMaxM3) read_minimax(config, spec);
  read_windows(config, *family, spec.layers);
  spec.norm_epsilon =
      static_cast<float>(config.number("rms_norm_eps", 0, 1).value_or(family->norm_epsilon));
  spec.qkv_bias = has_bias(config, family->qkv_bias, "attention_bias");
  spec.output_bias = has_bias(config, family->output_bias, "attention_bias");
  spec.mlp_bias = has_bias(config, family->mlp_bias, "mlp_bias");
  spec.qk_norm = family->qk_norm;
  spec.tied_embeddings =
      config.flag("tie_word_embeddings") == true || whole.flag("tie_word_embeddings") == true;
  LS_TRY(config.status());
  return read_eos_ids(folder, config, family->eos_id, spec);
}

Result<ModelSpec> read_folder_spec(const std::filesystem::path& folder) {
  LS_ASSIGN(const ConfigFields config, ConfigFields::read(folder / "config.json"));
  ModelSpec spec;
  const bool mamba = is_mamba_config(config);
  if (mamba) {
    LS_TRY(read_mamba(config, spec));
    LS_TRY(read_eos_ids(folder, config, std::nullopt, spec));
  } else {
    LS_TRY(read_transformer(folder, config, spec));
  }
  spec.dtype = dtype_of(config);
  LS_TRY(config.status());

  if (spec.tied_embeddings &&
      stores_distinct_head(folder, spec.model_type, mamba ? kMambaEmbeddingName : kEmbeddingName)) {
    log_warning("{}: {} is set, but the stored head differs, so it is used", folder.string(),
                mamba ? "tie_embeddings" : "tie_word_embeddings");
    spec.tied_embeddings = false;
  }
  LS_TRY(read_quantization(folder, config, spec));
  return spec;
}

}  // namespace

Result<ModelSpec> read_model_spec(const std::filesystem::path& model) {
  return is_gguf(model) ? read_gguf_spec(model) : read_folder_spec(model);
}

}  // namespace lockstep
