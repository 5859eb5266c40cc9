#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "kernels/stream_ops.h"
#include "worker/model/arena.h"
#include "worker/model/slice.h"
#include "worker/model/weight_source.h"

namespace lockstep {

// One rank's part of one or more stacked projections that share an input.
struct LinearWeights {
  // One after another. Neighbouring projections of one type are one matrix.
  std::vector<ConstTensor> matrices;
  const float* bias = nullptr;
  int biased = 0;  // the outputs that have one, which come first
};

struct LatentWeights {
  const float* latent_norm = nullptr;
  const float* query_norm = nullptr;  // of the queries' low-rank form, if they have one
  LinearWeights queries;              // from that form: the rank's heads, then any indexer's
  ConstTensor up;                     // as in LatentProjections
  const float* index_norm = nullptr;  // of an indexer's keys
  const float* index_bias = nullptr;
};

// As in PoolRows.
struct PoolWeights {
  const float* position_bias = nullptr;
  const float* norm = nullptr;
};

struct PooledWeights {
  const float* query_norm = nullptr;  // of the queries' low-rank form
  LinearWeights queries;              // from that form: the rank's heads, then any indexer's
  const float* row_norm = nullptr;
  const float* sinks = nullptr;
  ConstTensor output_down;  // the rank's groups
  PoolWeights pool, index_pool;
};

struct AttentionWeights {
  LinearWeights qkv;  // all that is projected from the hidden state
  std::optional<LatentWeights> latent;
  std::optional<RecurrentWeights> recurrent;
  std::optional<PooledWeights> pooled;
  const float* query_norm = nullptr;
  const float* key_norm = nullptr;
  const float* index_query_norm = nullptr;  // in a layer that chooses blocks of keys
  const float* index_key_norm = nullptr;
  float key_scale = 1;  // as in KvCache, for a cache that is e4m3
  float value_scale = 1;
  LinearWeights output;
};

struct MlpWeights {
  LinearWeights gate_up;
  LinearWeights down;
};

// One rank's ExpertShard of one layer.
struct MixtureWeights {
  ConstTensor router;                      // whole on every rank
  const float* correction_bias = nullptr;  // [experts], optional
  ConstTensor table;                       // [vocab, chosen], optional, as in ExpertTable
  ExpertMatrix gate, up, down;             // each in its own type
};

// What comes before and after the block of a multi-token-prediction layer.
struct PredictorWeights {
  const float* embedding_norm = nullptr;
  const float* hidden_norm = nullptr;
  LinearWeights projection;  // split by outputs, along ShardLayout::hidden
  const float* final_norm = nullptr;
};

struct BlockWeights {
  const float* attention_norm = nullptr;
  AttentionWeights attention;
  const float* mlp_norm = nullptr;
  // In a routed layer this is the shared expert, if there is one. It is split by outputs, along
  // ShardLayout::shared_intermediate.
  std::optional<MlpWeights> mlp;
  std::optional<MixtureWeights> mixture;
  StreamWeights attention_streams, mlp_streams;  // in a model with streams
};

// Views into the arena that they were loaded into.
struct DecoderWeights {
  ConstTensor embedding;  // whole on every rank
  std::vector<BlockWeights> blocks;
  StreamWeights final_streams;
  const float* final_norm = nullptr;
  LinearWeights head;
  std::optional<PredictorWeights> predictor;  // its block is the last
};

Result<DecoderWeights> load_weights(const ModelSpec& spec, const Slice& slice, WeightSource& source,
                                    Backend& backend, Arena& arena);

// The distinct matmuls that those weights take part in, for Backend::prepare().
struct DecoderShapes {
  std::vector<MatmulShape> blocks;
  std::vector<MatmulShape> head;  // Epilogue::kStore, then kNominate
};

// Backend::weight_type(), which `lockstep plan` must know without a backend.
using WeightTypeRule = std::function<DType(DType stored)>;

DecoderShapes matmul_shapes(const ModelSpec& spec, const Slice& slice, DType activations,
                            const WeightTypeRule& weight_type);

// Every matmul of one layer, in the order in which they run.
std::vector<MatmulShape> layer_matmul_shapes(const ModelSpec& spec, const Slice& slice, int layer,
                                             DType activations, const WeightTypeRule& weight_type);

}  // namespace lockstep
