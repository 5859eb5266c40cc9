#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "base/experts.h"
#include "base/sampling.h"

namespace lockstep {

// Rotary embedding, with any scaling (llama3, YaRN) already applied. Dimension i of a head pairs
// with dimension i + head_dim / 2, and turns by position * inverse_frequencies[i].
struct RopeSpec {
  std::vector<float> inverse_frequencies;  // [head_dim / 2]
  float amplitude = 1;                     // multiplies cos and sin

  bool operator==(const RopeSpec&) const = default;
};

struct LayerSpec {
  int window = 0;       // as in CacheGroup
  bool routed = false;  // it has ModelSpec::experts in place of a dense MLP

  bool operator==(const LayerSpec&) const = default;
};

// A mixture of SwiGLU experts, none with biases.
struct ExpertsSpec {
  RoutingRule routing;
  int intermediate_size = 0;
  int shared_intermediate_size = 0;  // of an MLP that every token takes as well; 0: there is none
  bool correction_bias = false;      // added to the scores for choosing, but not for weighting

  bool operator==(const ExpertsSpec&) const = default;
};

// The mathematics of a decoder. Families differ only in these values.
struct ModelSpec {
  std::string model_type;  // for messages; nothing branches on it
  int vocab_size = 0;
  int hidden_size = 0;
  int intermediate_size = 0;  // of a dense MLP; 0 if no layer has one
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int max_positions = 0;
  float norm_epsilon = 0;
  RopeSpec rope;
  std::vector<LayerSpec> layers;
  std::optional<ExpertsSpec> experts;  // set if any layer is routed
  bool qkv_bias = false;
  bool output_bias = false;  // of the attention's output projection
  bool mlp_bias = false;
  bool qk_norm = false;  // RMS norm over each query and key head, before RoPE
  bool tied_embeddings = false;
  DType dtype = DType::kBF16;  // of every matrix that `matrix_types` leaves out; never blocked
  // By TensorSpec::name. Read these through manifest_of().
  std::map<std::string, DType> matrix_types;
  std::vector<TokenId> eos_ids;  // ascending

  bool operator==(const ModelSpec&) const = default;
};

bool has_blocked_weights(const ModelSpec& spec);

// The model as --quantization leaves it. kFP8 spares the embedding and the head, and kQ8_0 spares
// matrices whose rows are not whole blocks. A model that is already quantised to that very type is
// unchanged, and one quantised to another is refused.
Result<ModelSpec> with_quantization(ModelSpec spec, std::optional<DType> type);

}  // namespace lockstep
