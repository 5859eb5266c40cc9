#pragma once

#include <cstdint>

#include "base/experts.h"
#include "kernels/ops.h"
#include "kernels/plan/expert_order.h"

// The operations of a mixture of experts. ops.h says what holds for all ops.
//
//   ChooseExperts   logits -> each token's choices
//   GroupChoices    choices -> their order, expert by expert
//   ExpertsUp       tokens -> a row for each choice, in that order
//   ExpertsDown     those rows -> a row for each choice, in the tokens' order
//   CombineExperts  those rows -> their weighted sum for each token

namespace lockstep {

struct alignas(8) ExpertChoice {
  int32_t expert = -1;  // negative: none
  float weight = 0;

  bool operator==(const ExpertChoice&) const = default;
};

// A view of each token's choices, best first. Choice i of token t has the index t * chosen + i.
struct ExpertChoices {
  ExpertChoice* data = nullptr;
  int tokens = 0;
  int chosen = 0;
  int64_t stride = 0;  // choices from one token to the next

  constexpr ExpertChoice* of(int token) const { return data + token * stride; }
  constexpr ExpertChoice& at(int index) const { return of(index / chosen)[index % chosen]; }
  constexpr int count() const { return tokens * chosen; }
};

// Names a token's experts by its id alone. Their scores still weigh them.
struct ExpertTable {
  const float* experts = nullptr;  // [vocab, chosen] whole numbers, in range and distinct in a row
  int vocab = 0;
  const TokenId* ids = nullptr;  // [tokens], as in Embed
  const TokenId* fed = nullptr;

  constexpr int expert(int token, int chosen, int choice) const {
    const TokenId meant = ids[token] < 0 ? fed[-1 - ids[token]] : ids[token];
    const int64_t id = meant >= 0 && meant < vocab ? meant : 0;
    return static_cast<int>(experts[id * chosen + choice]);
  }
};

// Chooses by the rule in routing_rule.h. Whatever the logits hold, a token's experts are distinct
// and in range.
struct ChooseExperts {
  RoutingRule rule;
  ConstTensor logits;              // [tokens, experts] float32
  const float* bias = nullptr;     // [experts], optional
  const int32_t* slots = nullptr;  // [tokens], optional; with a negative one a token chooses none
  ExpertChoices out;
  ExpertTable table;  // optional, in place of the ranking
};

// The choices that one rank works on: those of experts in `held`. The rest are skipped, so choices
// may hold anything, as they do after an aborted exchange, and no op reads or writes out of bounds.
struct ExpertBatch {
  ExpertChoices choices;
  Range held;
  int experts = 0;           // of the whole layer, from which a backend guesses each one's rows
  int32_t* order = nullptr;  // expert_order_words(choices.count(), held.size()), on 16 bytes
};

// Fills `batch.order`. The grouped order is by expert and then by index, with no gaps, so ranks
// that are given the same choices agree on it.
struct GroupChoices {
  ExpertBatch batch;
  ExpertLoad* loads = nullptr;  // [held], optional; this batch is added
};

// The bits of its parts in turn, each of which takes the output of the one before. `router.out` is
// float32 scratch, and may end up holding anything.
struct RouteTokens {
  AddNorm norm;
  Matmul router;
  ChooseExperts choose;
  GroupChoices group;
};

// One matrix for each held expert, in one weight: number i has the rows from i * pitch. The pitch
// of a blocked weight is whole BackendTraits::block_tile, and rows between matrices may hold
// anything.
struct ExpertMatrix {
  ConstTensor weight;  // [held * pitch, inputs]; no queued op may be writing it
  int outputs = 0;
  int pitch = 0;
};

// For each held choice, in the grouped order: round(its token * its expert's up^T). With a gate,
// SwiGlu of that and the gate's. The products have the bits of Matmul, except that FP8 is always
// weight-only. Rows of `out` past the last held choice may end up holding anything.
struct ExpertsUp {
  ExpertBatch batch;  // after GroupChoices
  ConstTensor x;      // [tokens, inputs], rows on 16 bytes
  ExpertMatrix up;
  ExpertMatrix gate;  // optional; the type and shape of `up`
  Tensor out;         // [choices, outputs]
  Tensor scratch;     // [choices, inputs], rows on 16 bytes
  Gating gating;
};

// out[a held choice's index] = round(its row of x * its expert's down^T). Other rows are left
// alone. An ExpertsUp of this batch has been queued since its GroupChoices.
struct ExpertsDown {
  ExpertBatch batch;
  ConstTensor x;  // [choices, inputs], in the grouped order, rows on 16 bytes
  ExpertMatrix down;
  Tensor out;  // [choices, outputs]
};

// For each token, total = fma(weight, its expert's output, total) for each choice in turn, from
// zero, skipping those of no expert. out = round(total + shared).
struct CombineExperts {
  ExpertChoices choices;
  ConstTensor outputs;  // [any, columns]
  // Optional: the row of `outputs` for each choice, in place of its index. A choice whose row is
  // outside `outputs` is skipped.
  const int32_t* rows = nullptr;
  ConstTensor shared;  // [tokens, columns], optional
  Tensor out;          // [tokens, columns]; may be `shared`
};

// The bits of `combine` and then `norm`, whose x and out are both combine.out.
struct CombineNorm {
  CombineExperts combine;
  AddNorm norm;
};

}  // namespace lockstep
