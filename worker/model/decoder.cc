#include "worker/model/decoder.h"

namespace lockstep {

Decoder::Decoder(const ModelSpec& spec, ShardLayout layout, DecoderWeights weights,
                 Backend& backend, Communicator& communicator)
    : epsilon_(spec.norm_epsilon),
      layout_(std::move(layout)),
      weights_(std::move(weights)),
      backend_(backend),
      communicator_(communicator),
      rank_(communicator.shard().rank) {
  for (const Range& heads : layout_.heads) head_columns_.push_back(heads.scaled(spec.head_dim));
}

Status Decoder::reserve(int max_tokens, int max_rows, Arena& arena) {
  const DType type = backend_.traits().activations;
  const BlockWeights& block = weights_.blocks.front();
  const int hidden = weights_.embedding.columns;
  LS_ASSIGN(x_, arena.aligned(type, max_tokens, hidden));
  LS_ASSIGN(residual_, arena.aligned(type, max_tokens, hidden));
  LS_ASSIGN(qkv_, arena.aligned(type, max_tokens, block.attention.qkv.matrix.rows));
  LS_ASSIGN(attended_, arena.aligned(type, max_tokens, block.attention.output.matrix.columns));
  LS_ASSIGN(gate_up_, arena.aligned(type, max_tokens, block.mlp.gate_up.matrix.rows));
  LS_ASSIGN(activated_, arena.aligned(type, max_tokens, block.mlp.down.matrix.columns));
  LS_ASSIGN(last_, arena.aligned(type, max_rows, hidden));
  LS_ASSIGN(logits_, arena.aligned(DType::kF32, max_rows, weights_.embedding.rows));
  return {};
}

void Decoder::forward(const Step& step, const Caches& caches) const {
  const Tensor x = x_.first_rows(step.tokens);
  const Tensor residual = residual_.first_rows(step.tokens);
  backend_.run(
      Embed{.table = weights_.embedding, .ids = step.ids, .fed = step.fed, .out = residual});
  backend_.run(AddNorm{.residual = residual,
                       .weight = weights_.blocks.front().attention_norm,
                       .epsilon = epsilon_,
                       .out = x});
  for (size_t layer = 0; layer < weights_.blocks.size(); ++layer) {
    const BlockWeights& block = weights_.blocks[layer];
    if (layer > 0) norm(block.attention_norm, x, residual);
    attention(block.attention, caches.layers[layer], caches.rotations, step, x);
    norm(block.mlp_norm, x, residual);
    mlp(block.mlp, x);
  }
  norm(weights_.final_norm, x, residual);
}

ConstTensor Decoder::logits(const int32_t* rows, int count) const {
  const Tensor last = last_.first_rows(count);
  const Tensor logits = logits_.first_rows(count);
  backend_.run(GatherRows{.x = x_, .rows = rows, .out = last});
  gathered_linear(weights_.head, last, logits, layout_.vocab);
  return logits;
}

void Decoder::norm(const float* weight, Tensor x, Tensor residual) const {
  backend_.run(
      AddNorm{.x = x, .residual = residual, .weight = weight, .epsilon = epsilon_, .out = x});
}

void Decoder::attention(const AttentionWeights& weights, const LayerCache& cache,
                        ConstTensor rotations, const Step& step, Tensor x) const {
  const StepGroup& group = step.groups[cache.group];
  const Tensor qkv = qkv_.first_rows(x.rows);
  const Tensor attended = attended_.first_rows(x.rows);
  linear(weights.qkv, x, qkv);
  backend_.run(RopeCache{.shape = cache.shape,
                         .qkv = qkv,
                         .query_norm = weights.query_norm,
                         .key_norm = weights.key_norm,
                         .epsilon = epsilon_,
                         .rotations = rotations,
                         .positions = step.positions,
                         .slots = group.slots,
                         .cache = cache.kv});
  backend_.run(Attention{.shape = cache.shape,
                         .q = qkv.slice_columns({0, head_columns_[rank_].size()}),
                         .cache = cache.kv,
                         .plan = group.plan,
                         .launch = group.launch,
                         .partials = group.partials,
                         .out = attended.slice_columns(head_columns_[rank_])});
  communicator_.all_gather(attended, head_columns_);
  gathered_linear(weights.output, attended, x, layout_.hidden);
}

void Decoder::mlp(const MlpWeights& weights, Tensor x) const {
  const Tensor gate_up = gate_up_.first_rows(x.rows);
  const Tensor activated = activated_.first_rows(x.rows);
  linear(weights.gate_up, x, gate_up);
  backend_.run(
      SwiGlu{.gate_up = gate_up, .out = activated.slice_columns(layout_.intermediate[rank_])});
  communicator_.all_gather(activated, layout_.intermediate);
  gathered_linear(weights.down, activated, x, layout_.hidden);
}

void Decoder::linear(const LinearWeights& weights, ConstTensor x, Tensor out) const {
  backend_.run(Matmul{.x = x, .weight = weights.matrix, .out = out});
  if (weights.bias) backend_.run(AddBias{.x = out, .bias = weights.bias});
}

void Decoder::gathered_linear(const LinearWeights& weights, ConstTensor x, Tensor out,
                              const std::vector<Range>& columns) const {
  linear(weights, x, out.slice_columns(columns[rank_]));
  communicator_.all_gather(out, columns);
}

}  // namespace lockstep
