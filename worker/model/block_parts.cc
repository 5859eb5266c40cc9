#include "worker/model/block_parts.h"

#include "checkpoint/mixer_scratch.h"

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
  if (latent.query_down) parts.queries.push_back(queries);
  parts.latent_up.push_back({latent.up, heads.scaled(sizes.plain + spec.head_dim)});
  if (!latent.indexer) return;
  parts.qkv.push_back(whole(latent.indexer->key));
  parts.qkv.push_back(whole(latent.indexer->weights));
  parts.queries.push_back(whole(latent.indexer->query));
}

void add_key_value_parts(const ModelSpec& spec, const QkvTensors& qkv, Range heads, Range kv_heads,
                         BlockParts& parts) {
  parts.qkv.push_back({qkv.query, heads.scaled(spec.head_dim)});
  parts.qkv.push_back({qkv.key, kv_heads.scaled(spec.head_dim)});
  parts.qkv.push_back({qkv.value, kv_heads.scaled(spec.head_dim)});
  if (!qkv.indexer) return;
  parts.qkv.push_back({qkv.indexer->query, kv_heads.scaled(spec.key_blocks.value().head_dim)});
  parts.qkv.push_back(whole(qkv.indexer->key));
}

// As with latents, every rank makes the rows and the selection.
void add_pooled_parts(const ModelSpec& spec, const PooledTensors& pooled, Range heads,
                      BlockParts& parts) {
  const auto add_pool = [&](const PoolTensors& pool) {
    parts.qkv.push_back(whole(pool.value));
    parts.qkv.push_back(whole(pool.gate));
  };
  parts.qkv.push_back(whole(pooled.query_down));
  parts.qkv.push_back(whole(pooled.row));
  parts.queries.push_back({pooled.query, heads.scaled(spec.head_dim)});
  const Range outputs = mixed_columns(spec, heads);
  parts.output_down.push_back({pooled.output_down, outputs});
  parts.output_groups = static_cast<int>(outputs.size() / spec.pooled.value().output_rank);
  if (pooled.pool) add_pool(*pooled.pool);
  if (!pooled.indexer) return;
  add_pool(pooled.indexer->pool);
  parts.qkv.push_back(whole(pooled.indexer->weights));
  parts.queries.push_back(whole(pooled.indexer->query));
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
  const Range heads = layout.heads[slice.rank];
  const auto closing = [&](const LinearTensors& tensors, Range inputs, Split split) {
    return split == Split::kOutputs ? LinearPart{tensors, layout.hidden[slice.rank]}
                                    : LinearPart{tensors, {0, tensors.weight.rows()}, inputs};
  };
  if (layer.predictor)
    predictor.push_back({layer.predictor->projection, layout.hidden[slice.rank]});
  if (layer.latent) {
    add_latent_parts(spec, *layer.latent, heads, *this);
  } else if (layer.recurrent) {
    add_recurrent_parts(spec, layer.recurrent->input, heads, *this);
  } else if (layer.pooled) {
    add_pooled_parts(spec, *layer.pooled, heads, *this);
  } else {
    add_key_value_parts(spec, layer.qkv.value(), heads, layout.kv_heads[slice.rank], *this);
  }
  output.push_back(closing(layer.output, mixed_columns(spec, heads), slice.split));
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
