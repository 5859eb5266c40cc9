#include "worker/model/block_parts.h"

namespace lockstep {

BlockParts::BlockParts(const LayerTensors& layer, const Slice& slice, int head_dim) {
  const ShardLayout& layout = slice.layout;
  const Range heads = layout.heads[slice.rank].scaled(head_dim);
  const Range kv_heads = layout.kv_heads[slice.rank].scaled(head_dim);
  const auto closing = [&](const LinearTensors& tensors, Range inputs, Split split) {
    return split == Split::kOutputs ? LinearPart{tensors, layout.hidden[slice.rank]}
                                    : LinearPart{tensors, {0, tensors.weight.rows()}, inputs};
  };
  qkv =
      std::vector<LinearPart>{{layer.query, heads}, {layer.key, kv_heads}, {layer.value, kv_heads}};
  output.push_back(closing(layer.output, heads, slice.split));
  if (!layer.mlp) return;
  const Range inner =
      (layer.mixture ? layout.shared_intermediate : layout.intermediate)[slice.rank];
  gate_up = std::vector<LinearPart>{{layer.mlp->gate, inner}, {layer.mlp->up, inner}};
  down.push_back(closing(layer.mlp->down, inner, layer.mixture ? Split::kOutputs : slice.split));
}

std::vector<PartStack> stacks_of(std::span<const LinearPart> parts,
                                 const WeightTypeRule& weight_type) {
  std::vector<PartStack> stacks;
  for (const LinearPart& part : parts) {
    const DType held = weight_type(part.tensors.weight.dtype);
    if (stacks.empty() || stacks.back().dtype != held) {
      stacks.push_back({.dtype = held, .columns = static_cast<int>(part.columns.size())});
    }
    stacks.back().rows += static_cast<int>(part.rows.size());
    stacks.back().parts.push_back(part);
  }
  return stacks;
}

}  // namespace lockstep
