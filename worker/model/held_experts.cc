#include "worker/model/held_experts.h"

#include <algorithm>

namespace lockstep {
namespace {

bool gates_apart(const MixtureWeights& weights) {
  return weights.gate.weight.dtype != weights.up.weight.dtype;
}

// The rows are aligned, at the start of `bytes` of the arena.
Result<Tensor> rows_within(Arena& arena, int64_t bytes, DType type, int rows, int64_t columns) {
  LS_ASSIGN(std::byte* const data, arena.array<std::byte>(bytes));
  const Tensor tensor{data, type, rows, static_cast<int>(columns), round_up(columns, 8)};
  LS_CHECK(rows * tensor.row_bytes() <= bytes);
  return tensor;
}

}  // namespace

HeldExperts::HeldExperts(const MixtureSetup& setup)
    : backend_(setup.backend),
      sharers_(setup.communicators.expert_sharers),
      rule_(setup.spec.experts.value().routing),
      gating_(setup.spec.gating),
      hidden_(setup.spec.hidden_size),
      shard_(setup.slice.own_experts()),
      scratch_(mixture_scratch(setup.spec, setup.slice.parallelism, shard_,
                               backend_.traits().activations, setup.max_tokens)) {
  for (const ExpertShard& shard : setup.slice.experts) {
    if (shard.experts == shard_.experts) activated_columns_.push_back(shard.intermediate);
  }
}

Status HeldExperts::reserve(const DecoderWeights& weights, Arena& arena) {
  const DType type = backend_.traits().activations;
  const int choices = scratch_.batch_tokens * rule_.chosen;
  LS_ASSIGN(order_, arena.array<int32_t>(expert_order_words(choices, shard_.experts.size())));
  LS_ASSIGN(inputs_, rows_within(arena, scratch_.inputs, type, choices, hidden_));
  LS_ASSIGN(activated_,
            rows_within(arena, scratch_.activated, type, choices, activated_columns_.back().end));
  LS_ASSIGN(outputs_, rows_within(arena, scratch_.outputs, type, choices, shard_.hidden.size()));
  if (std::ranges::any_of(weights.blocks, [](const BlockWeights& block) {
        return block.mixture && gates_apart(*block.mixture);
      })) {
    const int width = static_cast<int>(shard_.intermediate.size());
    LS_ASSIGN(gate_up_, arena.aligned(type, choices, 2 * width));
  }
  return {};
}

ConstTensor HeldExperts::multiply(const MixtureWeights& weights, const ExpertBatch& batch,
                                  ConstTensor x, int held_choices) const {
  const Tensor activated = activated_.first_rows(batch.choices.count());
  const Tensor outputs = outputs_.first_rows(activated.rows);
  activate(weights, batch, x, activated.slice_columns(shard_.intermediate));
  sharers_.all_gather(activated.first_rows(held_choices), activated_columns_);
  backend_.run(ExpertsDown{.batch = batch, .x = activated, .down = weights.down, .out = outputs});
  return outputs;
}

void HeldExperts::activate(const MixtureWeights& weights, const ExpertBatch& batch, ConstTensor x,
                           Tensor out) const {
  const auto multiply_up = [&](const ExpertMatrix& up, const ExpertMatrix& gate, Tensor products) {
    backend_.run(ExpertsUp{.batch = batch,
                           .x = x,
                           .up = up,
                           .gate = gate,
                           .out = products,
                           .scratch = inputs_.first_rows(out.rows),
                           .gating = gating_});
  };
  if (!gates_apart(weights)) return multiply_up(weights.up, weights.gate, out);
  const Tensor gate_up = gate_up_.first_rows(out.rows);
  multiply_up(weights.gate, {}, gate_up.slice_columns({0, out.columns}));
  multiply_up(weights.up, {}, gate_up.slice_columns({out.columns, gate_up.columns}));
  backend_.run(SwiGlu{gate_up, out, gating_});
}

}  // namespace lockstep
