#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/engine.h"
#include "base/error.h"
#include "base/experts.h"
#include "base/gating.h"
#include "base/sampling.h"

namespace lockstep {

// Rotary embedding, with any scaling (llama3, YaRN) already applied. Pair i turns by
// position * inverse_frequencies[i]. Unless a LatentSpec or a PooledSpec says otherwise, it is made
// of dimensions i and i + pairs of a head, whose last dimensions may stay as they are.
struct RopeSpec {
  std::vector<float> inverse_frequencies;  // [pairs]
  float amplitude = 1;                     // multiplies cos and sin

  bool operator==(const RopeSpec&) const = default;
};

struct LayerSpec {
  int window = 0;       // as in CacheGroup
  bool routed = false;  // it has ModelSpec::experts in place of a dense MLP
  // It has an indexer of its own. With latent attention, the other layers of a model that has any
  // reuse the latest selection. Otherwise they attend to everything.
  bool indexes = false;
  // It is the multi-token-prediction layer, which comes after the final norm, and only drafts.
  bool predicts = false;
  int pooling = 0;      // with a PooledSpec: the tokens for each pooled row; 0 if it has none
  bool hashed = false;  // a table names each token's experts

  bool operator==(const LayerSpec&) const = default;
};

// A mixture of gated experts, none with biases.
struct ExpertsSpec {
  RoutingRule routing;
  int intermediate_size = 0;
  int shared_intermediate_size = 0;  // of an MLP that every token takes as well; 0: there is none
  bool correction_bias = false;      // added to the scores for choosing, but not for weighting

  bool operator==(const ExpertsSpec&) const = default;
};

// Scores every earlier position for a token, which attends to the best alone.
struct IndexerSpec {
  int heads = 0;
  int head_dim = 0;  // of which the first LatentSpec::rotary are rotated
  int selected = 0;
  bool interleaved = false;  // as in LatentSpec

  bool operator==(const IndexerSpec&) const = default;
};

// Multi-head latent attention. ModelSpec::kv_heads is then 1, ModelSpec::head_dim is the size of a
// head's value, and ModelSpec::qkv_bias is for the two projections down from the hidden size.
struct LatentSpec {
  int query_rank = 0;  // 0: queries are projected straight from the hidden state
  int latent = 0;
  int plain = 0;             // elements of a query or key head that are not rotated
  int rotary = 0;            // and those that are
  bool interleaved = false;  // rotary pairs are neighbours
  float softmax_scale = 0;
  float norm_epsilon = 0;  // of the norms inside attention
  std::optional<IndexerSpec> indexer;

  bool operator==(const LatentSpec&) const = default;
};

// An indexer for attention over keys and values. It has a query for each KV head and one key, with
// the model's norms and rotations. A block of keys scores as its best key does.
struct KeyBlockSpec {
  int head_dim = 0;
  int block = 0;     // keys
  int selected = 0;  // blocks, the local ones included
  int local = 0;     // the token's own block and those just before it, which are always taken

  bool operator==(const KeyBlockSpec&) const = default;
};

// Attention in which one row of ModelSpec::head_dim is the key and the value for all heads. A layer
// sees LayerSpec::window of them, and any pooled rows. In a layer that indexes, a pooled row also
// takes in the tokens of the row before. The last elements of a head turn, as neighbours.
struct PooledSpec {
  int query_rank = 0;
  int rotary = 0;
  int output_groups = 0;  // of heads, each projected to `output_rank` by itself
  int output_rank = 0;
  IndexerSpec indexer;  // its last `rotary` elements turn
  RopeSpec rope;        // in place of ModelSpec::rope, in layers that pool

  bool operator==(const PooledSpec&) const = default;
};

// Hyper-connections: several residual streams, which each half of a layer reads and mixes anew.
struct StreamsSpec {
  int count = 0;
  int iterations = 0;  // of Sinkhorn's normalisation
  float epsilon = 0;

  bool operator==(const StreamsSpec&) const = default;
};

// Mamba-3 in place of attention, in every layer. ModelSpec::heads and ModelSpec::head_dim are then
// its own, ModelSpec::kv_heads is 1, and there is no rotary embedding. If
// ModelSpec::intermediate_size is 0, a layer has no MLP.
struct RecurrentSpec {
  int groups = 0;  // of B and C
  int state = 0;
  int rank = 1;
  int angles = 0;
  int chunk = 0;
  bool mimo = false;      // it has the mimo_* tensors, and rotates halves in place of neighbours
  bool out_norm = false;  // an RMS norm over each head's output, before the gate
  // The decay's rate is a softplus, as it was in early checkpoints. No config says so.
  bool softplus_decay = false;
  float a_floor = 0;
  float norm_epsilon = 0;  // of the norms inside the layer

  bool operator==(const RecurrentSpec&) const = default;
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
  std::optional<LatentSpec> latent;
  std::optional<RecurrentSpec> recurrent;
  std::optional<KeyBlockSpec> key_blocks;  // set if any layer of keys and values indexes
  std::optional<PooledSpec> pooled;
  std::optional<StreamsSpec> streams;
  Gating gating;          // of every MLP and expert
  float norm_offset = 0;  // added to the stored weights of every RMS norm
  // A multi-token-prediction layer that the config declares. with_speculation() makes it the last
  // of `layers`; until then it is no part of the model, and its tensors may be absent.
  std::optional<LayerSpec> predictor;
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

inline bool predicts(const ModelSpec& spec) { return spec.layers.back().predicts; }

// The model as --speculative needs it. Call it before the checkpoint is opened. kMtp is refused for
// a model with no such layer.
Result<ModelSpec> with_speculation(ModelSpec spec, Speculation speculation);

// with_speculation(), and the rest that `options` says of the model's mathematics. It refuses those
// that the model cannot take, on any device.
Result<ModelSpec> with_options(ModelSpec spec, const EngineOptions& options);

// The model as --quantization leaves it. kFP8 spares the embedding and the head, and kQ8_0 spares
// matrices whose rows are not whole blocks. A model that is already quantised to that very type is
// unchanged, and one quantised to another is refused.
Result<ModelSpec> with_quantization(ModelSpec spec, std::optional<DType> type);

}  // namespace lockstep
