#include "worker/model/block_parts.h"

namespace lockstep {
namespace {

LinearPart whole(const LinearTensors& tensors) { return {tensors, {0, tensors.weight.rows()}}; }

// All heads read one latent and one selection. Every rank makes those itself, which costs less than
// an exchange would.
void add_latent_parts(const ModelSpec& spec, const LatentTensors& latent, Range heads,
                      BlockParts& parts) {
  const LatentSpec& sizes = spec.latent.value();
  const LinearPart queries{latent.query, heads.scaled(sizes.plain + sizes.rotary)};
  parts.qkv.push_back(whole(latent.down));
  parts.qkv.push_back(latent.query_down ? whole(*latent.query_down) : queries);
  if (latent.query_down) parts.latent_queries.push_back(queries);
  parts.latent_up.push_back({latent.up, heads.scaled(sizes.plain + spec.head_dim)});
  if (!latent.indexer) return;
  parts.qkv.push_back(whole(latent.indexer->key));
  parts.qkv.push_back(whole(latent.indexer->weights));
  parts.latent_queries.push_back(whole(latent.indexer->query));
}

// Every rank makes all of b, c and the angles, which its heads share with others'.
void add_recurrent_parts(const ModelSpec& spec, const LinearTensors& input, Range heads,
                         BlockParts& parts) {
  const RecurrentSpec& sizes = spec.recurrent.value();
  int64_t first = 0;
  const auto add = [&](Range own, int64_t outputs) {
    parts.qkv.push_back({input, {first + own.begin, first + own.end}});
    first += outputs;
  };
  const int64_t mixing = int64_t{2} * sizes.rank * sizes.groups * sizes.state;
  for (int i = 0; i < 2; ++i) add(heads.scaled(spec.head_dim), int64_t{spec.heads} * spec.head_dim);
  add({0, mixing}, mixing);
  for (int i = 0; i < 3; ++i) add(heads, spec.heads);
  add({0, sizes.angles}, sizes.angles);
}

}  // namespace

BlockParts::BlockParts(const ModelSpec& spec, const LayerTensors& layer, const Slice& slice) {
  const ShardLayout& layout = slice.layout;
  const Range heads = layout.heads[slice.rank].scaled(spec.head_dim);
  const Range kv_heads = layout.kv_heads[slice.rank].scaled(spec.head_dim);
  const auto closing = [&](const LinearTensors& tensors, Range inputs, Split split) {
    return split == Split::kOutputs ? LinearPart{tensors, layout.hidden[slice.rank]}
                                    : LinearPart{tensors, {0, tensors.weight.rows()}, inputs};
  };
  if (layer.predictor)
    predictor.push_back({layer.predictor->projection, layout.hidden[slice.rank]});
  if (layer.latent) {
    add_latent_parts(spec, *layer.latent, layout.heads[slice.rank], *this);
  } else if (layer.recurrent) {
    add_recurrent_parts(spec, layer.recurrent->input, layout.heads[slice.rank], *this);
  } else {
    const QkvTensors& own = layer.qkv.value();
    qkv = std::vector<LinearPart>{{own.query, heads}, {own.key, kv_heads}, {own.value, kv_heads}};
  }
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
