#include "checkpoint/published_names.h"

#include <algorithm>

#include "checkpoint/family.h"

namespace lockstep {
namespace {

// Each pair is a piece of a name, and what replaces it; they apply in order. A name is matched with
// ^ before it and $ after it. The usual names pass unchanged, as transformers saves a mix of both.
using Renaming = std::pair<std::string_view, std::string_view>;

constexpr Renaming kMiniMaxRenamings[] = {
    {"^language_model.", "^"},
    {"^model.language_model.", "^model."},
    {".block_sparse_moe.", ".mlp."},
    {".mlp.e_score_correction_bias", ".mlp.gate.e_score_correction_bias"},
    {".self_attn.index_", ".self_attn.indexer."},
};

constexpr Renaming kDeepSeekRenamings[] = {
    {"^model.", "^"},
    {"^embed.", "^embed_tokens."},
    {"^hc_head_", "^hc_head.hc_"},
    {"^", "^model."},
    {"^model.head.", "^lm_head."},
    {"^model.lm_head.", "^lm_head."},
    {"^model.norm.", "^model.final_norm."},  // out of the way of the other norms
    {".norm.", ".kv_norm."},
    {"^model.final_norm.", "^model.norm."},
    {".attn_norm.", ".input_layernorm."},
    {".ffn_norm.", ".post_attention_layernorm."},
    {".attn.", ".self_attn."},
    {".ffn.", ".mlp."},
    {".indexer.compressor.", ".compressor.indexer."},
    {".indexer.weights_proj.", ".compressor.indexer.scorer.weights_proj."},
    {".indexer.wq_b.", ".compressor.indexer.q_b_proj."},
    {".attn_sink$", ".sinks$"},
    {".ape$", ".position_bias$"},
    {".q_norm.", ".q_a_norm."},
    {".wq_a.", ".q_a_proj."},
    {".wq_b.", ".q_b_proj."},
    {".wkv.", ".kv_proj."},
    {".wgate.", ".gate_proj."},
    {".wo_a.", ".o_a_proj."},
    {".wo_b.", ".o_b_proj."},
    {".gate.bias$", ".gate.e_score_correction_bias$"},
    {".shared_experts.w1.", ".shared_experts.gate_proj."},
    {".shared_experts.w2.", ".shared_experts.down_proj."},
    {".shared_experts.w3.", ".shared_experts.up_proj."},
    {".scale$", ".weight_scale_inv$"},
    {"_hc.weight_scale_inv$", "_hc.scale$"},  // which scales no matrix
    {".hc_attn_", ".attn_hc."},
    {".hc_ffn_", ".ffn_hc."},
};

constexpr std::string_view kUnservedModules[] = {".mtp.", ".vision_tower.",
                                                 ".multi_modal_projector.", ".patch_merge_mlp."};

bool is_unserved(const std::string& name) {
  const std::string dotted = "." + name;
  return std::ranges::any_of(kUnservedModules, [&](std::string_view module) {
    return dotted.find(module) != std::string::npos;
  });
}

std::string renamed(const std::string& name, std::span<const Renaming> renamings) {
  std::string marked = "^" + name + "$";
  for (const auto& [theirs, ours] : renamings) {
    if (const size_t at = marked.find(theirs); at != std::string::npos) {
      marked.replace(at, theirs.size(), ours);
    }
  }
  return marked.substr(1, marked.size() - 2);
}

}  // namespace

Result<StoredTensors> with_usual_names(StoredTensors stored, std::string_view model_type) {
  const Family* family = family_named(model_type);
  if (!family || family->lineage == Lineage::kUsual) return stored;
  std::span<const Renaming> renamings = kDeepSeekRenamings;
  if (family->lineage == Lineage::kMiniMaxM3) renamings = kMiniMaxRenamings;
  StoredTensors usual;
  for (const auto& [name, tensor] : stored) {
    if (is_unserved(name)) continue;
    const auto [first, added] = usual.emplace(renamed(name, renamings), tensor);
    if (!added) return tensor.refuse(fmt::format("is there twice, also as {}", first->second.name));
  }
  return usual;
}

}  // namespace lockstep
