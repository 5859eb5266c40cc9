#include "checkpoint/gguf_places.h"

namespace lockstep {
namespace {

// Each pair is a piece of a name in transformers, and the same piece in GGUF.
constexpr std::pair<std::string_view, std::string_view> kRenamings[] = {
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    {"model.layers", "blk"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"mlp.gate.weight", "ffn_gate_inp.weight"},
    {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"},
    {"mlp.experts.gate_proj", "ffn_gate_exps"},
    {"mlp.experts.up_proj", "ffn_up_exps"},
    {"mlp.experts.down_proj", "ffn_down_exps"},
    {"mlp.shared_experts.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_experts.up_proj", "ffn_up_shexp"},
    {"mlp.shared_experts.down_proj", "ffn_down_shexp"},
    // DeepSeek V4's, of which the longer come first.
    {"mlp.gate.tid2eid", "ffn_gate_tid2eid"},
    {"model.hc_head.hc_", "output_hc_"},
    {"attn_hc.", "hc_attn_"},
    {"ffn_hc.", "hc_ffn_"},
    {"self_attn.compressor.indexer.q_b_proj", "indexer.attn_q_b"},
    {"self_attn.compressor.indexer.scorer.weights_proj", "indexer.proj"},
    {"self_attn.compressor.indexer.", "indexer_compressor_"},
    {"self_attn.compressor.", "attn_compressor_"},
    {"compressor_kv_proj", "compressor_kv"},
    {"compressor_gate_proj", "compressor_gate"},
    {"compressor_position_bias", "compressor_ape"},
    {"compressor_kv_norm", "compressor_norm"},
    {"self_attn.q_a_proj", "attn_q_a"},
    {"self_attn.q_a_norm", "attn_q_a_norm"},
    {"self_attn.q_b_proj", "attn_q_b"},
    {"self_attn.kv_proj", "attn_kv"},
    {"self_attn.kv_norm", "attn_kv_a_norm"},
    {"self_attn.sinks", "attn_sinks"},
    {"self_attn.o_a_proj", "attn_output_a"},
    {"self_attn.o_b_proj", "attn_output_b"},
};

// Besides blk.0.ffn_up_exps.weight, there are the blk.0.ffn_up.7.weight of the first Mixtral files,
// and blk.0.ffn_gate_up_exps.weight.
TensorPlace place_of(const TensorSpec& tensor, const StoredTensors& stored) {
  const std::string name = gguf_name(tensor);
  if (tensor.experts == 0) return TensorPlace::whole(tensor, name);
  const std::string fused = name.substr(0, name.find("ffn_")) + "ffn_gate_up_exps.weight";
  if (tensor.role != TensorRole::kExpertDown && stored.contains(fused)) {
    return TensorPlace::fused(tensor, fused);
  }
  const std::string stem = name.substr(0, name.find("_exps")) + ".";
  if (stored.contains(stem + "0.weight") || stored.contains(stem + "1.weight")) {
    return TensorPlace::numbered(tensor, stem, ".weight");
  }
  return TensorPlace::whole(tensor, name);
}

}  // namespace

std::string gguf_name(const TensorSpec& tensor) {
  std::string name = tensor.name;
  for (const auto& [ours, theirs] : kRenamings) {
    if (const size_t at = name.find(ours); at != std::string::npos) {
      name.replace(at, ours.size(), theirs);
    }
  }
  return name.ends_with(".weight") || name.ends_with(".bias") ? name : name + ".weight";
}

TensorPlaces gguf_places(std::span<const TensorSpec> tensors, const StoredTensors& stored) {
  TensorPlaces places;
  for (const TensorSpec& tensor : tensors) places[tensor.name] = place_of(tensor, stored);
  return places;
}

}  // namespace lockstep
