#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/sampling.h"

namespace lockstep {

// Whether a projection has a bias, or leaves that to attention_bias or mlp_bias in the config.
enum class Bias { kNever, kAlways, kConfigured };

// Which layers slide their attention window, unless sliding_window is null.
enum class Windows {
  kNever,        // the family ignores every window setting
  kEveryLayer,   // whatever layer_types says
  kListed,       // those that layer_types lists, or without it, all
  kUpperLayers,  // likewise, or without it, those from max_window_layers on
};

// Whose keys describe the experts, and so how tokens are routed.
enum class ExpertKeys {
  kNone,
  kMixtral,
  kQwen,
  kDeepSeek,
  kDeepSeekListed,  // those, with mlp_layer_types and num_experts as well
  kMiniMax,
  kHashed,  // DeepSeek V4's
};

// Families with keys for attention, and names for tensors, that no other has.
enum class Lineage { kUsual, kMiniMaxM3, kDeepSeekV4 };

// The values of the DeepSeek keys that a config leaves out.
struct DeepSeekDefaults {
  std::optional<int> experts;  // unset: the key is required
  std::optional<int> chosen;   // likewise
  int width = 1408;
  int shared = 0;
  int dense_layers = 0;
  int groups = 1;
  int chosen_groups = 1;
  bool normalize = false;
  double scale = 1;
};

// Which layers of a model with latent attention have an indexer.
enum class Indexers {
  kNone,
  kEveryLayer,
  kListed,  // those that indexer_types, or a pattern or a frequency, names
};

// The values of latent attention's keys that a config leaves out.
struct LatentDefaults {
  int query_rank = 1536;
  int plain = 128;
  int value = 128;
  Indexers indexers = Indexers::kNone;
  int index_heads = 0;
  bool index_interleaved = false;  // no key changes it
  int predictors = 0;
};

// What a model_type means to transformers, and the values of fields that a config leaves out.
struct Family {
  std::string_view model_type;
  Lineage lineage = Lineage::kUsual;
  bool multimodal = false;  // the text model, which alone is served, is described by text_config
  Bias qkv_bias = Bias::kNever;
  Bias output_bias = Bias::kNever;
  Bias mlp_bias = Bias::kNever;
  bool qk_norm = false;
  Windows windows = Windows::kNever;
  bool windows_opt_in = false;  // no layer slides unless use_sliding_window is set
  ExpertKeys experts = ExpertKeys::kNone;
  DeepSeekDefaults deepseek;
  std::optional<LatentDefaults> latent;  // set if the family has latent attention

  int vocab_size = 0;
  int hidden_size = 4096;
  int intermediate_size = 0;
  int layers = 32;
  int max_positions = 0;
  int heads = 32;
  std::optional<int> kv_heads;  // unset: one for each head
  std::optional<int> head_dim;  // unset: hidden_size / heads
  std::optional<TokenId> eos_id;
  int window = 4096;  // 0: none
  int max_window_layers = 28;
  double norm_epsilon = 1e-6;
  double rope_theta = 10000;
};

std::span<const Family> families();

// Null if there is none.
const Family* family_named(std::string_view model_type);

}  // namespace lockstep
