#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/sampling.h"

namespace lockstep {

// Whether a projection has a bias, or leaves that to attention_bias or mlp_bias in the config.
enum class Bias { kNever, kAlways, kConfigured };

// Which layers slide their attention window when the config has no layer_types.
enum class Windows {
  kNever,        // the family ignores every window setting
  kEveryLayer,   // unless sliding_window is null
  kUpperLayers,  // those from max_window_layers on, if use_sliding_window is set
};

// What a model_type means to transformers, and the values of fields that a config leaves out.
struct Family {
  std::string_view model_type;
  Bias qkv_bias = Bias::kNever;
  Bias output_bias = Bias::kNever;
  Bias mlp_bias = Bias::kNever;
  bool qk_norm = false;
  Windows windows = Windows::kNever;

  int vocab_size = 0;
  int intermediate_size = 0;
  int max_positions = 0;
  std::optional<int> kv_heads;  // unset: one for each head
  std::optional<int> head_dim;  // unset: hidden_size / heads
  std::optional<TokenId> eos_id;
};

std::span<const Family> families();

}  // namespace lockstep
