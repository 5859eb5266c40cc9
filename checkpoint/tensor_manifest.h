#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/model_spec.h"
#include "checkpoint/shard_layout.h"

namespace lockstep {

inline constexpr char kEmbeddingName[] = "model.embed_tokens.weight";
inline constexpr char kHeadName[] = "lm_head.weight";

enum class TensorRole : uint8_t {
  kOrdinary,
  kRouter,
  kExpertGate,
  kExpertUp,
  kExpertDown,
  kExpertTable
};

// A tensor that a model needs. A matrix is [outputs, inputs]; a vector is [outputs]. The like
// matrices of a layer's experts are one tensor, [experts * outputs, inputs], however they are
// stored.
struct TensorSpec {
  std::string name;
  std::vector<int64_t> shape;
  // A matrix is held as Backend::weight_type() of this. Vectors are held as float32.
  DType dtype = DType::kF32;
  TensorRole role = TensorRole::kOrdinary;
  int experts = 0;  // whose matrices it stacks; 0 for any other tensor

  bool is_matrix() const { return shape.size() > 1; }
  int64_t rows() const { return shape[0]; }
  int64_t columns() const { return is_matrix() ? shape[1] : 1; }
  int64_t expert_rows() const { return rows() / experts; }
};

struct LinearTensors {
  TensorSpec weight;
  std::optional<TensorSpec> bias;
};

struct MlpTensors {
  LinearTensors gate, up, down;
};

// The bytes that a device needs for so many whole rows of a matrix.
using RowBytesRule = std::function<int64_t(const TensorSpec& matrix, int64_t rows)>;

struct MixtureTensors {
  TensorSpec router;  // never blocked
  std::optional<TensorSpec> correction_bias;
  TensorSpec gate, up, down;
  std::optional<TensorSpec> table;  // a vector, as in ExpertTable

  // Leaves out the router, its bias and the table, which every rank holds whole.
  int64_t shard_bytes(const ExpertShard& shard, const RowBytesRule& bytes_of_rows) const;
};

struct KeyBlockTensors {
  LinearTensors query, key;
  TensorSpec query_norm, key_norm;
};

struct QkvTensors {
  LinearTensors query, key, value;
  std::optional<TensorSpec> query_norm, key_norm;
  std::optional<KeyBlockTensors> indexer;
};

struct IndexerTensors {
  LinearTensors query;    // from the queries' low-rank form
  LinearTensors key;      // from the hidden state
  LinearTensors weights;  // likewise, one for each head
  TensorSpec key_norm, key_bias;
};

struct LatentTensors {
  // Both are absent if LatentSpec::query_rank is 0.
  std::optional<LinearTensors> query_down;
  std::optional<TensorSpec> query_norm;
  LinearTensors query;  // each head's plain part, and then its rotary part
  LinearTensors down;   // the latent, and then the keys' rotary part
  TensorSpec latent_norm;
  LinearTensors up;  // from the latent: each head's plain key, and then its value
  std::optional<IndexerTensors> indexer;
};

// Whatever their stored shapes, all but the first are vectors, laid out as in RecurrentWeights.
struct RecurrentTensors {
  LinearTensors input;  // its outputs are z, x, b, c, dt, a, trap and angles, as in Recurrence
  TensorSpec dt_bias, skip, b_norm, c_norm, b_bias, c_bias;
  std::optional<TensorSpec> mimo_x, mimo_z, mimo_out, out_norm;
};

// Where pools overlap, `value` and `gate` have twice a row's outputs: for the next row, and then
// for the token's own.
struct PoolTensors {
  LinearTensors value, gate;
  TensorSpec position_bias;  // a vector: the gate's outputs for each place in a pool
  TensorSpec norm;
};

struct PoolIndexerTensors {
  LinearTensors query;    // from the queries' low-rank form
  LinearTensors weights;  // from the hidden state, one for each head
  PoolTensors pool;
};

struct PooledTensors {
  LinearTensors query_down;
  TensorSpec query_norm;
  LinearTensors query;
  LinearTensors row;
  TensorSpec row_norm;
  TensorSpec sinks;           // one for each head
  LinearTensors output_down;  // [groups * rank, a group's heads * head_dim]
  std::optional<PoolTensors> pool;
  std::optional<PoolIndexerTensors> indexer;
};

// All are vectors, laid out as in StreamWeights.
struct StreamTensors {
  TensorSpec projection, bias, scales;
};

// What a multi-token-prediction layer has beside a block. It shares the embedding and the head.
struct PredictorTensors {
  TensorSpec embedding_norm, hidden_norm;
  LinearTensors projection;  // from the next token's embedding, and then the hidden state
  TensorSpec final_norm;
};

struct LayerTensors {
  std::optional<PredictorTensors> predictor;
  TensorSpec attention_norm;
  std::optional<QkvTensors> qkv;  // one of these four is set
  std::optional<LatentTensors> latent;
  std::optional<RecurrentTensors> recurrent;
  std::optional<PooledTensors> pooled;
  LinearTensors output;
  std::optional<TensorSpec> mlp_norm;  // absent if both of the next are
  std::optional<MlpTensors> mlp;       // in a routed layer, the shared expert if there is one
  std::optional<MixtureTensors> mixture;
  std::optional<StreamTensors> attention_streams, mlp_streams;
};

// Every tensor of a model, by what it does. Models find their weights here, never by name.
struct TensorManifest {
  TensorSpec embedding;
  std::vector<LayerTensors> layers;
  std::optional<StreamTensors> final_streams;
  TensorSpec final_norm;
  std::optional<TensorSpec> head;  // absent when tied to the embedding

  std::vector<TensorSpec> all() const;
};

TensorManifest manifest_of(const ModelSpec& spec);

}  // namespace lockstep
