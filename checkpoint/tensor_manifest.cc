#include "checkpoint/tensor_manifest.h"

namespace lockstep {
namespace {

TensorSpec norm(const std::string& module, int64_t size) { return {module + ".weight", {size}}; }

TensorSpec matrix(const ModelSpec& spec, const std::string& name, int64_t outputs, int64_t inputs) {
  const auto own = spec.matrix_types.find(name);
  return {name, {outputs, inputs}, own == spec.matrix_types.end() ? spec.dtype : own->second};
}

LinearTensors linear(const ModelSpec& spec, const std::string& module, int64_t outputs,
                     int64_t inputs, bool bias) {
  LinearTensors tensors{.weight = matrix(spec, module + ".weight", outputs, inputs)};
  if (bias) tensors.bias = TensorSpec{module + ".bias", {outputs}};
  return tensors;
}

MlpTensors mlp_of(const ModelSpec& spec, const std::string& at, int64_t width, bool bias) {
  return {linear(spec, at + "gate_proj", width, spec.hidden_size, bias),
          linear(spec, at + "up_proj", width, spec.hidden_size, bias),
          linear(spec, at + "down_proj", spec.hidden_size, width, bias)};
}

MixtureTensors mixture_of(const ModelSpec& spec, const std::string& at, bool hashed) {
  const int experts = spec.experts->routing.experts;
  const int64_t hidden = spec.hidden_size;
  const int64_t width = spec.experts->intermediate_size;
  const auto stack = [&](const char* name, TensorRole role, int64_t outputs, int64_t inputs) {
    TensorSpec tensor = matrix(spec, at + name, experts * outputs, inputs);
    tensor.role = role;
    tensor.experts = experts;
    return tensor;
  };
  MixtureTensors mixture{
      .router = matrix(spec, at + "gate.weight", experts, hidden),
      .gate = stack("experts.gate_proj.weight", TensorRole::kExpertGate, width, hidden),
      .up = stack("experts.up_proj.weight", TensorRole::kExpertUp, width, hidden),
      .down = stack("experts.down_proj.weight", TensorRole::kExpertDown, hidden, width)};
  mixture.router.role = TensorRole::kRouter;
  // One that is stored in blocks is expanded as it is loaded.
  if (is_blocked(mixture.router.dtype)) mixture.router.dtype = DType::kF32;
  if (hashed) {
    mixture.table = TensorSpec{.name = at + "gate.tid2eid",
                               .shape = {int64_t{spec.vocab_size} * spec.experts->routing.chosen},
                               .role = TensorRole::kExpertTable};
  } else if (spec.experts->correction_bias) {
    mixture.correction_bias = TensorSpec{at + "gate.e_score_correction_bias", {experts}};
  }
  return mixture;
}

KeyBlockTensors key_blocks_of(const ModelSpec& spec, const std::string& at) {
  const int64_t size = spec.key_blocks.value().head_dim;
  return {.query = linear(spec, at + "q_proj", spec.kv_heads * size, spec.hidden_size, false),
          .key = linear(spec, at + "k_proj", size, spec.hidden_size, false),
          .query_norm = norm(at + "q_norm", size),
          .key_norm = norm(at + "k_norm", size)};
}

QkvTensors qkv_of(const ModelSpec& spec, const std::string& at, bool indexes) {
  const int64_t hidden = spec.hidden_size;
  const int64_t queries = int64_t{spec.heads} * spec.head_dim;
  const int64_t keys = int64_t{spec.kv_heads} * spec.head_dim;
  QkvTensors qkv{.query = linear(spec, at + "q_proj", queries, hidden, spec.qkv_bias),
                 .key = linear(spec, at + "k_proj", keys, hidden, spec.qkv_bias),
                 .value = linear(spec, at + "v_proj", keys, hidden, spec.qkv_bias)};
  if (spec.qk_norm) {
    qkv.query_norm = norm(at + "q_norm", spec.head_dim);
    qkv.key_norm = norm(at + "k_norm", spec.head_dim);
  }
  if (indexes) qkv.indexer = key_blocks_of(spec, at + "indexer.");
  return qkv;
}

IndexerTensors indexer_of(const ModelSpec& spec, const std::string& at) {
  const IndexerSpec& indexer = spec.latent.value().indexer.value();
  const int64_t queries = int64_t{indexer.heads} * indexer.head_dim;
  return {.query = linear(spec, at + "wq_b", queries, spec.latent->query_rank, false),
          .key = linear(spec, at + "wk", indexer.head_dim, spec.hidden_size, false),
          .weights = linear(spec, at + "weights_proj", indexer.heads, spec.hidden_size, false),
          .key_norm = norm(at + "k_norm", indexer.head_dim),
          .key_bias = {at + "k_norm.bias", {indexer.head_dim}}};
}

LatentTensors latent_of(const ModelSpec& spec, const std::string& at, bool indexes) {
  const LatentSpec& sizes = spec.latent.value();
  const int64_t hidden = spec.hidden_size;
  const int64_t queries = int64_t{spec.heads} * (sizes.plain + sizes.rotary);
  const int64_t expanded = int64_t{spec.heads} * (sizes.plain + spec.head_dim);
  LatentTensors latent;
  if (sizes.query_rank > 0) {
    latent.query_down = linear(spec, at + "q_a_proj", sizes.query_rank, hidden, spec.qkv_bias);
    latent.query_norm = norm(at + "q_a_layernorm", sizes.query_rank);
    latent.query = linear(spec, at + "q_b_proj", queries, sizes.query_rank, false);
  } else {
    latent.query = linear(spec, at + "q_proj", queries, hidden, false);
  }
  latent.down =
      linear(spec, at + "kv_a_proj_with_mqa", sizes.latent + sizes.rotary, hidden, spec.qkv_bias);
  latent.latent_norm = norm(at + "kv_a_layernorm", sizes.latent);
  latent.up = linear(spec, at + "kv_b_proj", expanded, sizes.latent, false);
  if (indexes) latent.indexer = indexer_of(spec, at + "indexer.");
  return latent;
}

PoolTensors pool_of(const ModelSpec& spec, const std::string& at, const LayerSpec& layer,
                    int64_t size) {
  const int64_t outputs = layer.indexes ? 2 * size : size;
  return {.value = linear(spec, at + "kv_proj", outputs, spec.hidden_size, false),
          .gate = linear(spec, at + "gate_proj", outputs, spec.hidden_size, false),
          .position_bias = {at + "position_bias", {layer.pooling * outputs}},
          .norm = norm(at + "kv_norm", size)};
}

PoolIndexerTensors pool_indexer_of(const ModelSpec& spec, const std::string& at,
                                   const LayerSpec& layer) {
  const IndexerSpec& indexer = spec.pooled.value().indexer;
  const int64_t queries = int64_t{indexer.heads} * indexer.head_dim;
  return {
      .query = linear(spec, at + "q_b_proj", queries, spec.pooled->query_rank, false),
      .weights = linear(spec, at + "scorer.weights_proj", indexer.heads, spec.hidden_size, false),
      .pool = pool_of(spec, at, layer, indexer.head_dim)};
}

PooledTensors pooled_of(const ModelSpec& spec, const std::string& at, const LayerSpec& layer) {
  const PooledSpec& sizes = spec.pooled.value();
  const int64_t groups = sizes.output_groups;
  const int64_t queries = int64_t{spec.heads} * spec.head_dim;
  PooledTensors pooled{
      .query_down = linear(spec, at + "q_a_proj", sizes.query_rank, spec.hidden_size, false),
      .query_norm = norm(at + "q_a_norm", sizes.query_rank),
      .query = linear(spec, at + "q_b_proj", queries, sizes.query_rank, false),
      .row = linear(spec, at + "kv_proj", spec.head_dim, spec.hidden_size, false),
      .row_norm = norm(at + "kv_norm", spec.head_dim),
      .sinks = {at + "sinks", {spec.heads}},
      .output_down =
          linear(spec, at + "o_a_proj", groups * sizes.output_rank, queries / groups, false)};
  if (layer.pooling > 0) pooled.pool = pool_of(spec, at + "compressor.", layer, spec.head_dim);
  if (layer.indexes) pooled.indexer = pool_indexer_of(spec, at + "compressor.indexer.", layer);
  return pooled;
}

// The last of a model's only joins the streams.
StreamTensors streams_of(const ModelSpec& spec, const std::string& at, bool last) {
  const int64_t count = spec.streams.value().count;
  const int64_t mixes = last ? count : count * (2 + count);
  return {.projection = {at + "fn", {mixes * count * spec.hidden_size}},
          .bias = {at + "base", {mixes}},
          .scales = {at + "scale", {last ? 1 : 3}}};
}

PredictorTensors predictor_of(const ModelSpec& spec, const std::string& at) {
  const int64_t hidden = spec.hidden_size;
  return {.embedding_norm = norm(at + "enorm", hidden),
          .hidden_norm = norm(at + "hnorm", hidden),
          .projection = linear(spec, at + "eh_proj", hidden, 2 * hidden, false),
          .final_norm = norm(at + "shared_head.norm", hidden)};
}

LayerTensors layer_of(const ModelSpec& spec, size_t index) {
  const std::string at = "model.layers." + std::to_string(index) + ".";
  const int64_t hidden = spec.hidden_size;
  const int64_t values = int64_t{spec.heads} * spec.head_dim;
  LayerTensors layer;
  if (spec.layers[index].predicts) layer.predictor = predictor_of(spec, at);
  layer.attention_norm = norm(at + "input_layernorm", hidden);
  if (spec.latent) {
    layer.latent = latent_of(spec, at + "self_attn.", spec.layers[index].indexes);
  } else if (spec.pooled) {
    layer.pooled = pooled_of(spec, at + "self_attn.", spec.layers[index]);
  } else {
    layer.qkv = qkv_of(spec, at + "self_attn.", spec.layers[index].indexes);
  }
  layer.output = layer.pooled
                     ? linear(spec, at + "self_attn.o_b_proj", hidden,
                              layer.pooled->output_down.weight.rows(), false)
                     : linear(spec, at + "self_attn.o_proj", hidden, values, spec.output_bias);
  if (spec.streams) {
    layer.attention_streams = streams_of(spec, at + "attn_hc.", false);
    layer.mlp_streams = streams_of(spec, at + "ffn_hc.", false);
  }
  layer.mlp_norm = norm(at + "post_attention_layernorm", hidden);
  if (!spec.layers[index].routed) {
    layer.mlp = mlp_of(spec, at + "mlp.", spec.intermediate_size, spec.mlp_bias);
    return layer;
  }
  layer.mixture = mixture_of(spec, at + "mlp.", spec.layers[index].hashed);
  if (const int width = spec.experts->shared_intermediate_size; width > 0) {
    layer.mlp = mlp_of(spec, at + "mlp.shared_experts.", width, false);
  }
  return layer;
}

RecurrentTensors recurrent_of(const ModelSpec& spec, const std::string& at) {
  const RecurrentSpec& sizes = spec.recurrent.value();
  const int64_t heads = spec.heads;
  const int64_t inner = heads * spec.head_dim;
  const int64_t mixing = int64_t{sizes.rank} * sizes.groups * sizes.state;
  const int64_t outputs = 2 * inner + 2 * mixing + 3 * heads + sizes.angles;
  RecurrentTensors mixer{.input = linear(spec, at + "in_proj", outputs, spec.hidden_size, false),
                         .dt_bias = {at + "dt_bias", {heads}},
                         .skip = {at + "D", {heads}},
                         .b_norm = norm(at + "B_norm", sizes.state),
                         .c_norm = norm(at + "C_norm", sizes.state),
                         .b_bias = {at + "B_bias", {heads * sizes.rank * sizes.state}},
                         .c_bias = {at + "C_bias", {heads * sizes.rank * sizes.state}}};
  if (sizes.mimo) {
    mixer.mimo_x = TensorSpec{at + "mimo_x", {inner * sizes.rank}};
    mixer.mimo_z = TensorSpec{at + "mimo_z", {inner * sizes.rank}};
    mixer.mimo_out = TensorSpec{at + "mimo_o", {inner * sizes.rank}};
  }
  if (sizes.out_norm) mixer.out_norm = norm(at + "norm", inner);
  return mixer;
}

// The names are those of the mamba_ssm library, but that its fc1 is two matrices here.
LayerTensors recurrent_layer_of(const ModelSpec& spec, size_t index) {
  const std::string at = "backbone.layers." + std::to_string(index) + ".";
  const int64_t hidden = spec.hidden_size;
  const int64_t width = spec.intermediate_size;
  LayerTensors layer;
  layer.attention_norm = norm(at + "norm", hidden);
  layer.recurrent = recurrent_of(spec, at + "mixer.");
  layer.output =
      linear(spec, at + "mixer.out_proj", hidden, int64_t{spec.heads} * spec.head_dim, false);
  if (width == 0) return layer;
  layer.mlp_norm = norm(at + "norm2", hidden);
  layer.mlp = MlpTensors{.gate = linear(spec, at + "mlp.fc1.gate", width, hidden, false),
                         .up = linear(spec, at + "mlp.fc1.value", width, hidden, false),
                         .down = linear(spec, at + "mlp.fc2", hidden, width, false)};
  return layer;
}

void append(std::vector<TensorSpec>& tensors, const std::optional<StreamTensors>& streams) {
  if (streams) tensors.insert(tensors.end(), {streams->projection, streams->bias, streams->scales});
}

void append(std::vector<TensorSpec>& tensors, const PoolTensors& pool) {
  tensors.insert(tensors.end(),
                 {pool.value.weight, pool.gate.weight, pool.position_bias, pool.norm});
}

void append(std::vector<TensorSpec>& tensors, const PooledTensors& pooled) {
  tensors.insert(tensors.end(),
                 {pooled.query_down.weight, pooled.query_norm, pooled.query.weight,
                  pooled.row.weight, pooled.row_norm, pooled.sinks, pooled.output_down.weight});
  if (pooled.pool) append(tensors, *pooled.pool);
  if (!pooled.indexer) return;
  tensors.insert(tensors.end(), {pooled.indexer->query.weight, pooled.indexer->weights.weight});
  append(tensors, pooled.indexer->pool);
}

void append(std::vector<TensorSpec>& tensors, const LayerTensors& layer) {
  const auto add_linears = [&](std::initializer_list<const LinearTensors*> linears) {
    for (const LinearTensors* each : linears) {
      tensors.push_back(each->weight);
      if (each->bias) tensors.push_back(*each->bias);
    }
  };
  tensors.push_back(layer.attention_norm);
  if (layer.qkv && layer.qkv->query_norm) tensors.push_back(*layer.qkv->query_norm);
  if (layer.qkv && layer.qkv->key_norm) tensors.push_back(*layer.qkv->key_norm);
  if (layer.mlp_norm) tensors.push_back(*layer.mlp_norm);
  if (const auto& qkv = layer.qkv) add_linears({&qkv->query, &qkv->key, &qkv->value});
  if (layer.qkv && layer.qkv->indexer) {
    const KeyBlockTensors& indexer = *layer.qkv->indexer;
    add_linears({&indexer.query, &indexer.key});
    tensors.insert(tensors.end(), {indexer.query_norm, indexer.key_norm});
  }
  if (layer.pooled) append(tensors, *layer.pooled);
  if (const auto& latent = layer.latent) {
    if (latent->query_down) add_linears({&*latent->query_down});
    if (latent->query_norm) tensors.push_back(*latent->query_norm);
    add_linears({&latent->query, &latent->down, &latent->up});
    tensors.push_back(latent->latent_norm);
    if (const auto& indexer = latent->indexer) {
      add_linears({&indexer->query, &indexer->key, &indexer->weights});
      tensors.insert(tensors.end(), {indexer->key_norm, indexer->key_bias});
    }
  }
  if (const auto& mixer = layer.recurrent) {
    add_linears({&mixer->input});
    tensors.insert(tensors.end(), {mixer->dt_bias, mixer->skip, mixer->b_norm, mixer->c_norm,
                                   mixer->b_bias, mixer->c_bias});
    for (const auto& each : {mixer->mimo_x, mixer->mimo_z, mixer->mimo_out, mixer->out_norm}) {
      if (each) tensors.push_back(*each);
    }
  }
  add_linears({&layer.output});
  if (const auto& predictor = layer.predictor) {
    add_linears({&predictor->projection});
    tensors.insert(tensors.end(),
                   {predictor->embedding_norm, predictor->hidden_norm, predictor->final_norm});
  }
  if (layer.mlp) add_linears({&layer.mlp->gate, &layer.mlp->up, &layer.mlp->down});
  if (const auto& mixture = layer.mixture) {
    tensors.insert(tensors.end(), {mixture->router, mixture->gate, mixture->up, mixture->down});
    if (mixture->correction_bias) tensors.push_back(*mixture->correction_bias);
    if (mixture->table) tensors.push_back(*mixture->table);
  }
  append(tensors, layer.attention_streams);
  append(tensors, layer.mlp_streams);
}

}  // namespace

int64_t MixtureTensors::shard_bytes(const ExpertShard& shard,
                                    const RowBytesRule& bytes_of_rows) const {
  const int64_t width = shard.intermediate.size();
  return shard.experts.size() * (bytes_of_rows(gate, width) + bytes_of_rows(up, width) +
                                 bytes_of_rows(down, shard.hidden.size()));
}

std::vector<TensorSpec> TensorManifest::all() const {
  std::vector<TensorSpec> tensors{embedding};
  for (const LayerTensors& layer : layers) append(tensors, layer);
  append(tensors, final_streams);
  tensors.push_back(final_norm);
  if (head) tensors.push_back(*head);
  return tensors;
}

TensorManifest manifest_of(const ModelSpec& spec) {
  TensorManifest manifest;
  manifest.embedding = matrix(spec, kEmbeddingName, spec.vocab_size, spec.hidden_size);
  for (size_t i = 0; i < spec.layers.size(); ++i) {
    manifest.layers.push_back(spec.recurrent ? recurrent_layer_of(spec, i) : layer_of(spec, i));
  }
  if (spec.streams) manifest.final_streams = streams_of(spec, "model.hc_head.hc_", true);
  manifest.final_norm = norm(spec.recurrent ? "backbone.norm_f" : "model.norm", spec.hidden_size);
  if (!spec.tied_embeddings)
    manifest.head = matrix(spec, kHeadName, spec.vocab_size, spec.hidden_size);
  return manifest;
}

}  // namespace lockstep
