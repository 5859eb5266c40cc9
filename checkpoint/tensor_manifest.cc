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

MixtureTensors mixture_of(const ModelSpec& spec, const std::string& at) {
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
  if (spec.experts->correction_bias) {
    mixture.correction_bias = TensorSpec{at + "gate.e_score_correction_bias", {experts}};
  }
  return mixture;
}

LayerTensors layer_of(const ModelSpec& spec, size_t index) {
  const std::string at = "model.layers." + std::to_string(index) + ".";
  const int64_t hidden = spec.hidden_size;
  const int64_t queries = int64_t{spec.heads} * spec.head_dim;
  const int64_t keys = int64_t{spec.kv_heads} * spec.head_dim;
  LayerTensors layer;
  layer.attention_norm = norm(at + "input_layernorm", hidden);
  layer.query = linear(spec, at + "self_attn.q_proj", queries, hidden, spec.qkv_bias);
  layer.key = linear(spec, at + "self_attn.k_proj", keys, hidden, spec.qkv_bias);
  layer.value = linear(spec, at + "self_attn.v_proj", keys, hidden, spec.qkv_bias);
  layer.output = linear(spec, at + "self_attn.o_proj", hidden, queries, spec.output_bias);
  if (spec.qk_norm) {
    layer.query_norm = norm(at + "self_attn.q_norm", spec.head_dim);
    layer.key_norm = norm(at + "self_attn.k_norm", spec.head_dim);
  }
  layer.mlp_norm = norm(at + "post_attention_layernorm", hidden);
  if (!spec.layers[index].routed) {
    layer.mlp = mlp_of(spec, at + "mlp.", spec.intermediate_size, spec.mlp_bias);
    return layer;
  }
  layer.mixture = mixture_of(spec, at + "mlp.");
  if (const int width = spec.experts->shared_intermediate_size; width > 0) {
    layer.mlp = mlp_of(spec, at + "mlp.shared_experts.", width, false);
  }
  return layer;
}

void append(std::vector<TensorSpec>& tensors, const LayerTensors& layer) {
  const auto add_linears = [&](std::initializer_list<const LinearTensors*> linears) {
    for (const LinearTensors* each : linears) {
      tensors.push_back(each->weight);
      if (each->bias) tensors.push_back(*each->bias);
    }
  };
  tensors.push_back(layer.attention_norm);
  if (layer.query_norm) tensors.push_back(*layer.query_norm);
  if (layer.key_norm) tensors.push_back(*layer.key_norm);
  tensors.push_back(layer.mlp_norm);
  add_linears({&layer.query, &layer.key, &layer.value, &layer.output});
  if (layer.mlp) add_linears({&layer.mlp->gate, &layer.mlp->up, &layer.mlp->down});
  if (const auto& mixture = layer.mixture) {
    tensors.insert(tensors.end(), {mixture->router, mixture->gate, mixture->up, mixture->down});
    if (mixture->correction_bias) tensors.push_back(*mixture->correction_bias);
  }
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
  tensors.push_back(final_norm);
  if (head) tensors.push_back(*head);
  return tensors;
}

TensorManifest manifest_of(const ModelSpec& spec) {
  TensorManifest manifest;
  manifest.embedding = matrix(spec, kEmbeddingName, spec.vocab_size, spec.hidden_size);
  for (size_t i = 0; i < spec.layers.size(); ++i) manifest.layers.push_back(layer_of(spec, i));
  manifest.final_norm = norm("model.norm", spec.hidden_size);
  if (!spec.tied_embeddings)
    manifest.head = matrix(spec, kHeadName, spec.vocab_size, spec.hidden_size);
  return manifest;
}

}  // namespace lockstep
