#include "checkpoint/gguf_spec.h"

#include <algorithm>
#include <set>
#include <utility>

#include "checkpoint/gguf_experts.h"
#include "checkpoint/gguf_model.h"
#include "checkpoint/gguf_places.h"
#include "checkpoint/gguf_pooled.h"
#include "checkpoint/model_limits.h"
#include "checkpoint/rope_config.h"

namespace lockstep {
namespace {

constexpr const char* kEndIdKeys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                      "tokenizer.ggml.eom_token_id"};
// Converters keep only one of a model's eos ids, so the others are known by their text.
constexpr std::string_view kEndTokens[] = {"<|eot_id|>", "<|eom_id|>",    "<|end_of_text|>",
                                           "<|im_end|>", "<|endoftext|>", "<|end|>",
                                           "<|EOT|>",    "<end_of_turn>"};

class SpecReader {
 public:
  explicit SpecReader(const GgufModel& model) : model_(model), metadata_(model.metadata) {}

  Result<ModelSpec> read() && {
    spec_.model_type = model_.architecture;
    LS_TRY(refuse_unimplemented());
    LS_TRY(read_sizes());
    LS_TRY(read_gguf_experts(model_, spec_));
    LS_TRY(read_heads());
    if (pools()) {
      LS_TRY(read_gguf_pooled(model_, spec_));
      LS_TRY(read_both_ropes());
    } else {
      LS_TRY(read_rope());
      LS_TRY(apply_rope_factors());
      LS_TRY(read_windows());
    }
    LS_TRY(read_eos_ids());
    read_tensor_facts();
    return std::move(spec_);
  }

 private:
  std::string key(std::string_view name) const { return model_.key(name); }
  bool pools() const { return model_.architecture == kPooledArchitecture; }

  // Zero, too, means that a factor is not set.
  Result<double> factor(std::string_view name, double fallback) const {
    if (metadata_.number(key(name), 0, 0, 0)) return fallback;
    return metadata_.number(key(name), kLeastRopeFactor, kMostRopeFactor);
  }

  Status refuse_unimplemented() const {
    LS_ASSIGN(const bool causal, metadata_.flag(key("attention.causal"), true));
    if (causal) return {};
    return metadata_.refuse(key("attention.causal"),
                            "is false; only causal attention is implemented");
  }

  Status read_sizes() {
    LS_ASSIGN(spec_.hidden_size, model_.size("embedding_length", kMaxModelWidth));
    if (!pools()) {
      LS_ASSIGN(spec_.intermediate_size, model_.size("feed_forward_length", kMaxModelWidth));
    }
    LS_ASSIGN(spec_.max_positions, model_.size("context_length", kMaxModelPositions));
    LS_ASSIGN(const int layers, model_.size("block_count", kMaxLayers));
    spec_.layers.resize(layers);
    LS_ASSIGN(const double epsilon,
              metadata_.number(key("attention.layer_norm_rms_epsilon"), 0, 1));
    spec_.norm_epsilon = static_cast<float>(epsilon);

    const std::string name = gguf_name({kEmbeddingName});
    if (!model_.tensors.contains(name)) {
      return invalid("{} lacks tensor {}", metadata_.path().string(), name);
    }
    const StoredTensor& embedding = model_.tensors.at(name);
    if (embedding.shape.size() != 2 || embedding.shape[0] < 1 ||
        embedding.shape[0] > kMaxVocabulary) {
      return embedding.refuse(fmt::format("must be a matrix of at most {} rows", kMaxVocabulary));
    }
    spec_.vocab_size = static_cast<int>(embedding.shape[0]);
    return {};
  }

  Status read_heads() {
    LS_ASSIGN(spec_.heads, model_.size("attention.head_count", kMaxModelHeads));
    LS_ASSIGN(spec_.kv_heads, model_.size("attention.head_count_kv", kMaxModelHeads, spec_.heads));
    if (spec_.heads % spec_.kv_heads != 0) {
      return metadata_.refuse(key("attention.head_count_kv"),
                              fmt::format("is {}, which does not divide the {} attention heads",
                                          spec_.kv_heads, spec_.heads));
    }
    LS_ASSIGN(spec_.head_dim, model_.size("attention.key_length", kMaxModelHeadDim,
                                          spec_.hidden_size / spec_.heads));
    if (spec_.head_dim < 2 || spec_.head_dim % 2 != 0 || spec_.head_dim > kMaxModelHeadDim) {
      return metadata_.refuse(
          key("attention.key_length"),
          fmt::format("is {}; it must be even, from 2 to {}", spec_.head_dim, kMaxModelHeadDim));
    }
    for (const char* name : {"attention.value_length", "rope.dimension_count"}) {
      LS_ASSIGN(const int length, model_.size(name, kMaxModelHeadDim, spec_.head_dim));
      if (length == spec_.head_dim || (pools() && std::string_view(name).starts_with("rope")))
        continue;
      return metadata_.refuse(key(name), fmt::format("is {}; only the length of a key, {}, is "
                                                     "implemented",
                                                     length, spec_.head_dim));
    }
    return {};
  }

  Status read_rope() {
    LS_ASSIGN(const double theta, metadata_.number(key("rope.freq_base"), 2, 1e30, 10000));
    return read_scaled_rope(theta, spec_.head_dim);
  }

  // The scaling is for the layers that pool.
  Status read_both_ropes() {
    PooledSpec& pooled = spec_.pooled.value();
    LS_ASSIGN(const double theta, metadata_.number(key("rope.freq_base"), 2, 1e30, 10000));
    LS_ASSIGN(const double pooled_theta,
              metadata_.number(key("attention.compress_rope_freq_base"), 2, 1e30));
    LS_TRY(read_scaled_rope(pooled_theta, pooled.rotary));
    pooled.rope = std::exchange(spec_.rope, unscaled_rope(theta, pooled.rotary));
    return {};
  }

  Status read_scaled_rope(double theta, int size) {
    LS_ASSIGN(const std::string type,
              metadata_.text(key("rope.scaling.type"), pools() ? "yarn" : "linear"));
    LS_ASSIGN(const double old_stretch, factor("rope.scale_linear", 1));
    LS_ASSIGN(const double stretch, factor("rope.scaling.factor", old_stretch));
    spec_.rope = unscaled_rope(theta, size);
    if (type == "linear") {
      for (float& frequency : spec_.rope.inverse_frequencies) {
        frequency /= static_cast<float>(stretch);
      }
    } else if (type == "yarn") {
      LS_TRY(read_yarn(theta, stretch));
    } else if (type != "none") {
      return metadata_.refuse(
          key("rope.scaling.type"),
          fmt::format("is '{}'; the RoPE types implemented are none, linear and yarn", type));
    }
    LS_ASSIGN(const double gain, factor("rope.scaling.attn_factor", 1));
    spec_.rope.amplitude *= static_cast<float>(gain);
    return {};
  }

  Status read_yarn(double theta, double stretch) {
    Yarn yarn{.theta = theta, .factor = stretch};
    LS_ASSIGN(
        yarn.original_positions,
        metadata_.integer(key("rope.scaling.original_context_length"), 0, kMaxModelPositions, 0));
    if (yarn.original_positions == 0) yarn.original_positions = spec_.max_positions;
    LS_ASSIGN(yarn.beta_fast, factor("rope.scaling.yarn_beta_fast", yarn.beta_fast));
    LS_ASSIGN(yarn.beta_slow, factor("rope.scaling.yarn_beta_slow", yarn.beta_slow));
    LS_ASSIGN(yarn.amplitude,
              factor("rope.scaling.yarn_attn_factor", pools() ? 1 : yarn_gain(stretch)));
    apply_yarn(yarn, spec_);
    return {};
  }

  // Llama 3's scaling, as a divisor for each frequency.
  Status apply_rope_factors() {
    if (!model_.tensors.contains(kRopeFactorsName)) return {};
    const StoredTensor& tensor = model_.tensors.at(kRopeFactorsName);
    LS_TRY(check_shape(tensor, {.shape = {spec_.head_dim / 2}}, "the length of a key"));
    LS_ASSIGN(const std::vector<float> factors, tensor.read_values({0, tensor.values()}));
    for (size_t pair = 0; pair < factors.size(); ++pair) {
      const bool usable = factors[pair] >= kLeastRopeFactor;
      if (!usable) return tensor.refuse(fmt::format("has {} as a factor", factors[pair]));
      spec_.rope.inverse_frequencies[pair] /= factors[pair];
    }
    return {};
  }

  Status read_windows() {
    LS_ASSIGN(const int window,
              metadata_.integer(key("attention.sliding_window"), 0, kMaxWindow, 0));
    const std::string pattern_key = key("attention.sliding_window_pattern");
    // A Qwen's config states a window even where no layer uses it, so there a size alone is idle.
    if (!metadata_.has(pattern_key)) {
      if (model_.architecture != "llama") return {};
      for (LayerSpec& layer : spec_.layers) layer.window = window;
      return {};
    }
    // Either the period of the layers that do not slide, or a flag for each layer.
    const Result<int> period = metadata_.integer(pattern_key, 0, kMaxLayers);
    LS_ASSIGN(const std::vector<int64_t> flags, metadata_.integers(pattern_key));
    if (!period && flags.size() != spec_.layers.size()) {
      return metadata_.refuse(pattern_key, fmt::format("has {} entries, but there are {} layers",
                                                       flags.size(), spec_.layers.size()));
    }
    for (int i = 0; i < std::ssize(spec_.layers); ++i) {
      const bool slides = period ? *period == 0 || (i + 1) % *period != 0 : flags[i] != 0;
      if (slides) spec_.layers[i].window = window;
    }
    return {};
  }

  Status read_eos_ids() {
    std::set<int64_t> ids;
    for (const char* name : kEndIdKeys) {
      if (!metadata_.has(name)) continue;
      LS_ASSIGN(const std::vector<int64_t> listed, metadata_.integers(name));
      ids.insert(listed.begin(), listed.end());
    }
    if (const char* name = "tokenizer.ggml.tokens"; metadata_.has(name)) {
      LS_ASSIGN(const std::vector<std::string> tokens, metadata_.texts(name));
      for (int64_t id = 0; id < std::ssize(tokens); ++id) {
        if (std::ranges::count(kEndTokens, tokens[id]) > 0) ids.insert(id);
      }
    }
    // A SentencePiece vocabulary ends with </s> unless it says otherwise.
    if (!metadata_.has(kEndIdKeys[0]) && metadata_.text("tokenizer.ggml.model") == "llama") {
      ids.insert(2);
    }
    // An id outside the vocabulary is never sampled.
    spec_.eos_ids.assign(ids.lower_bound(0), ids.lower_bound(spec_.vocab_size));
    return {};
  }

  // What no key states. Opening the checkpoint holds every layer to what the first one has.
  void read_tensor_facts() {
    const StoredTensors& tensors = model_.tensors;
    spec_.qkv_bias = tensors.contains("blk.0.attn_q.bias");
    spec_.output_bias = tensors.contains("blk.0.attn_output.bias");
    spec_.mlp_bias = tensors.contains("blk.0.ffn_down.bias");
    spec_.qk_norm = model_.architecture != "llama" && model_.architecture != "qwen2" && !pools();
    spec_.tied_embeddings = !tensors.contains(gguf_name({kHeadName}));
    const std::vector<TensorSpec> wanted = manifest_of(spec_).all();
    const TensorPlaces places = gguf_places(wanted, tensors);
    for (const TensorSpec& tensor : wanted) {
      const auto stored = tensors.find(places.at(tensor.name).names[0]);
      if (tensor.is_matrix() && stored != tensors.end() && stored->second.dtype != spec_.dtype) {
        spec_.matrix_types[tensor.name] = stored->second.dtype;
      }
    }
  }

  const GgufModel& model_;
  const GgufMetadata& metadata_;
  ModelSpec spec_;
};

}  // namespace

Result<ModelSpec> read_gguf_spec(const std::filesystem::path& path) {
  LS_ASSIGN(const GgufModel model, read_gguf_model(path));
  return SpecReader(model).read();
}

}  // namespace lockstep
