#include "checkpoint/tensor_manifest.h"

namespace lockstep {
namespace {

TensorSpec norm(const std::string& module, int64_t size) { return {module + ".weight", {size}}; }

TensorSpec matrix(const ModelSpec& spec, const std::string& name, int64_t outputs, int64_t inputs) {
  const auto own = spec.matrix_types.find(name);
  return {name, {outputs, inputs}, own == spec.matrix_types.end() ? spec.dtype : own->second};
}

LayerTensors layer_of(const ModelSpec& spec, size_t index) {
  const std::string at = "model.layers." + std::to_string(index) + ".";
  const int64_t hidden = spec.hidden_size;
  const int64_t queries = int64_t{spec.heads} * spec.head_dim;
  const int64_t keys = int64_t{spec.kv_heads} * spec.head_dim;
  const auto linear = [&](const std::string& module, int64_t outputs, int64_t inputs, bool bias) {
    LinearTensors tensors{.weight = matrix(spec, module + ".weight", outputs, inputs)};
    if (bias) tensors.bias = TensorSpec{module + ".bias", {outputs}};
    return tensors;
  };
  LayerTensors layer;
  layer.attention_norm = norm(at + "input_layernorm", hidden);
  layer.query = linear(at + "self_attn.q_proj", queries, hidden, spec.qkv_bias);
  layer.key = linear(at + "self_attn.k_proj", keys, hidden, spec.qkv_bias);
  layer.value = linear(at + "self_attn.v_proj", keys, hidden, spec.qkv_bias);
  layer.output = linear(at + "self_attn.o_proj", hidden, queries, spec.output_bias);
  if (spec.qk_norm) {
    layer.query_norm = norm(at + "self_attn.q_norm", spec.head_dim);
    layer.key_norm = norm(at + "self_attn.k_norm", spec.head_dim);
  }
  layer.mlp_norm = norm(at + "post_attention_layernorm", hidden);
  layer.gate = linear(at + "mlp.gate_proj", spec.intermediate_size, hidden, spec.mlp_bias);
  layer.up = linear(at + "mlp.up_proj", spec.intermediate_size, hidden, spec.mlp_bias);
  layer.down = linear(at + "mlp.down_proj", hidden, spec.intermediate_size, spec.mlp_bias);
  return layer;
}

}  // namespace

std::vector<TensorSpec> TensorManifest::all() const {
  std::vector<TensorSpec> tensors{embedding};
  for (const LayerTensors& layer : layers) {
    tensors.push_back(layer.attention_norm);
    if (layer.query_norm) tensors.push_back(*layer.query_norm);
    if (layer.key_norm) tensors.push_back(*layer.key_norm);
    tensors.push_back(layer.mlp_norm);
    for (const LinearTensors* matrix : {&layer.query, &layer.key, &layer.value, &layer.output,
                                        &layer.gate, &layer.up, &layer.down}) {
      tensors.push_back(matrix->weight);
      if (matrix->bias) tensors.push_back(*matrix->bias);
    }
  }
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
