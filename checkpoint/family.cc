#include "checkpoint/family.h"

namespace lockstep {
namespace {

constexpr Family kFamilies[] = {
    {.model_type = "llama",
     .qkv_bias = Bias::kConfigured,
     .output_bias = Bias::kConfigured,
     .mlp_bias = Bias::kConfigured,
     .vocab_size = 32000,
     .intermediate_size = 11008,
     .max_positions = 2048,
     .eos_id = 2},
    {.model_type = "mistral",
     .windows = Windows::kEveryLayer,
     .vocab_size = 32000,
     .intermediate_size = 14336,
     .max_positions = 131072,
     .kv_heads = 8,
     .eos_id = 2},
    // What transformers calls a Mistral that has layer_types, when it saves one.
    {.model_type = "ministral",
     .windows = Windows::kEveryLayer,
     .vocab_size = 32000,
     .intermediate_size = 14336,
     .max_positions = 131072,
     .kv_heads = 8,
     .eos_id = 2},
    {.model_type = "qwen2",
     .qkv_bias = Bias::kAlways,
     .windows = Windows::kUpperLayers,
     .vocab_size = 151936,
     .intermediate_size = 22016,
     .max_positions = 32768,
     .kv_heads = 32},
    {.model_type = "qwen3",
     .qkv_bias = Bias::kConfigured,
     .output_bias = Bias::kConfigured,
     .qk_norm = true,
     .windows = Windows::kUpperLayers,
     .vocab_size = 151936,
     .intermediate_size = 22016,
     .max_positions = 32768,
     .kv_heads = 32,
     .head_dim = 128},
};

}  // namespace

std::span<const Family> families() { return kFamilies; }

}  // namespace lockstep
