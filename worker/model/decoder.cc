#include "worker/model/decoder.h"

#include <algorithm>

namespace lockstep {
namespace {

int outputs_of(const LinearWeights& weights) {
  int outputs = 0;
  for (const ConstTensor& matrix : weights.matrices) outputs += matrix.rows;
  return outputs;
}

// Matrix `first` and the one after it, if there is one. `out` starts at their columns.
Matmul pair_from(const LinearWeights& weights, size_t first, MatmulRole role, ConstTensor x,
                 Tensor out) {
  Matmul op{.x = x, .weight = weights.matrices[first], .role = role};
  if (first + 1 < weights.matrices.size()) op.paired = weights.matrices[first + 1];
  op.out = out.slice_columns({0, op.weight.rows + op.paired.rows});
  return op;
}

}  // namespace

Decoder::Decoder(const ModelSpec& spec, Slice slice, DecoderWeights weights, Backend& backend,
                 Communicator& communicator)
    : epsilon_(spec.norm_epsilon),
      slice_(std::move(slice)),
      weights_(std::move(weights)),
      backend_(backend),
      communicator_(communicator) {
  for (int rank = 0; rank < slice_.ranks(); ++rank) {
    head_columns_.push_back(slice_.layout.heads[rank].scaled(spec.head_dim));
    nomination_columns_.push_back(Range{rank, rank + 1}.scaled(2));
  }
}

Status Decoder::reserve(int max_tokens, int max_rows, Arena& arena) {
  const DType type = backend_.traits().activations;
  const BlockWeights& block = weights_.blocks.front();
  const int hidden = weights_.embedding.columns;
  const auto width = [](const std::vector<Range>& parts) {
    return static_cast<int>(parts.back().end);
  };
  LS_ASSIGN(x_, arena.aligned(type, max_tokens, hidden));
  LS_ASSIGN(residual_, arena.aligned(type, max_tokens, hidden));
  LS_ASSIGN(qkv_, arena.aligned(type, max_tokens, outputs_of(block.attention.qkv)));
  LS_ASSIGN(attended_, arena.aligned(type, max_tokens, width(head_columns_)));
  LS_ASSIGN(gate_up_, arena.aligned(type, max_tokens, outputs_of(block.mlp.gate_up)));
  LS_ASSIGN(activated_, arena.aligned(type, max_tokens, width(slice_.layout.intermediate)));
  LS_ASSIGN(last_, arena.aligned(type, max_rows, hidden));
  LS_ASSIGN(logits_, arena.aligned(DType::kF32, max_rows, weights_.embedding.rows));
  LS_ASSIGN(nominations_, arena.aligned(DType::kF32, max_rows, width(nomination_columns_)));
  return {};
}

void Decoder::forward(const Step& step, const Caches& caches) const {
  if (step.tokens == 0) return;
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

void Decoder::draw(const Step& step, TokenId* ids, DrawScores* scores) const {
  for (int first = 0; first < step.draws; first += logits_.rows) {
    const int count = std::min(logits_.rows, step.draws - first);
    const Tensor last = last_.first_rows(count);
    const Tensor logits = logits_.first_rows(count);
    const Tensor own = logits.slice_columns(slice_.layout.vocab[slice_.rank]);
    backend_.run(GatherRows{.x = x_, .rows = step.draw_rows + first, .out = last});
    const Matmul head = pair_from(weights_.head, 0, MatmulRole::kHead, last, own);
    if (step.plain_greedy) {
      elect(head, ids + first);
    } else {
      backend_.run(head);
      communicator_.all_gather(logits, slice_.layout.vocab);
      backend_.run(Sample{logits, step.draw_rules + first, ids + first, scores + first});
    }
  }
}

void Decoder::elect(const Matmul& head, TokenId* ids) const {
  const Tensor nominations = nominations_.first_rows(head.x.rows);
  backend_.run(
      NominatingMatmul{.product = head,
                       .first_id = static_cast<TokenId>(slice_.layout.vocab[slice_.rank].begin),
                       .out = nominations.slice_columns(nomination_columns_[slice_.rank])});
  communicator_.all_gather(nominations, nomination_columns_);
  backend_.run(Elect{nominations, ids});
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
  const KvCache kv{cache.kv.keys, cache.kv.values, weights.key_scale, weights.value_scale};
  linear(weights.qkv, MatmulRole::kQkv, x, qkv);
  const RopeCache rope{.shape = cache.shape,
                       .qkv = qkv,
                       .query_norm = weights.query_norm,
                       .key_norm = weights.key_norm,
                       .epsilon = epsilon_,
                       .rotations = rotations,
                       .positions = step.positions,
                       .slots = group.slots,
                       .cache = kv};
  const Attention attend{.shape = cache.shape,
                         .q = qkv.slice_columns({0, head_columns_[slice_.rank].size()}),
                         .cache = kv,
                         .plan = group.plan,
                         .launch = group.launch,
                         .partials = group.partials,
                         .out = attended.slice_columns(head_columns_[slice_.rank])};
  backend_.run(RopeAttention{rope, attend});
  close(weights.output, MatmulRole::kAttentionOutput, attended, head_columns_, x);
}

void Decoder::mlp(const MlpWeights& weights, Tensor x) const {
  const Tensor gate_up = gate_up_.first_rows(x.rows);
  const Tensor activated = activated_.first_rows(x.rows);
  const Tensor own = activated.slice_columns(slice_.layout.intermediate[slice_.rank]);
  if (weights.gate_up.bias) {
    linear(weights.gate_up, MatmulRole::kGateUp, x, gate_up);
    backend_.run(SwiGlu{gate_up, own});
  } else {
    backend_.run(GatedMatmul{pair_from(weights.gate_up, 0, MatmulRole::kGateUp, x, gate_up), own});
  }
  close(weights.down, MatmulRole::kDown, activated, slice_.layout.intermediate, x);
}

void Decoder::linear(const LinearWeights& weights, MatmulRole role, ConstTensor x,
                     Tensor out) const {
  Tensor rest = out;
  for (size_t first = 0; first < weights.matrices.size(); first += 2) {
    const Matmul op = pair_from(weights, first, role, x, rest);
    backend_.run(op);
    rest = rest.slice_columns({op.out.columns, rest.columns});
  }
  if (weights.bias) backend_.run(AddBias{.x = out, .bias = weights.bias});
}

void Decoder::close(const LinearWeights& weights, MatmulRole role, Tensor x,
                    std::span<const Range> columns, Tensor out) const {
  if (slice_.split == Split::kOutputs) {
    communicator_.all_gather(x, columns);
    linear(weights, role, x, out.slice_columns(slice_.layout.hidden[slice_.rank]));
    communicator_.all_gather(out, slice_.layout.hidden);
  } else {
    backend_.run(pair_from(weights, 0, role, x.slice_columns(columns[slice_.rank]), out));
    communicator_.all_reduce(out);
    if (weights.bias) backend_.run(AddBias{.x = out, .bias = weights.bias});
  }
}

}  // namespace lockstep
