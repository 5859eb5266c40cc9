#pragma once

#include <cstdint>

#include "base/penalties.h"
#include "base/sampling.h"
#include "kernels/sampling_rule.h"
#include "kernels/tensor.h"

// The ops that apply a request's LogitRules and grammar, by sampling_rule.h. Pointers are into the
// backend's memory.

namespace lockstep {

// A sequence with penalties has a seat here, with a tally for each token of the vocabulary. They
// stay on the device from step to step, so a step's input does not grow with the sequence.
struct Tallies {
  uint32_t* data = nullptr;  // [seats, vocab]
  int vocab = 0;

  constexpr uint32_t* of(int seat) const { return data + int64_t{seat} * vocab; }
};

// Consecutive tokens of one sequence: first those of its prompt, and then those of its output.
struct TallyRun {
  int32_t seat = 0;
  int32_t first = 0;  // index into TallyTokens::tokens
  int32_t prompt = 0;
  int32_t output = 0;
};

// Adds each run's tokens to its seat. No two runs have the same seat.
struct TallyTokens {
  Tallies tallies;
  const TallyRun* runs = nullptr;  // [count]
  int count = 0;
  const TokenId* tokens = nullptr;  // each in the vocabulary
  bool afresh = false;              // the runs' seats are emptied first
};

struct RowBias {
  TokenId id = 0;
  float bias = 0;
};

// What applies to one row. By default, nothing does.
struct RowRules {
  Penalties penalties;
  int32_t seat = -1;       // negative without penalties
  int32_t mask = -1;       // if not negative, a row of AdjustLogits::masks
  int32_t first_bias = 0;  // the row's part of AdjustLogits::biases, in which ids ascend
  int32_t biases = 0;
  int32_t first_draft = 0;  // the row's part of AdjustLogits::drafts
  int32_t drafts = 0;
};

// out = adjusted_logit() of each token that the row's mask allows, and -inf for the others.
struct AdjustLogits {
  ConstTensor logits;               // [rows, vocab] float32
  const RowRules* rules = nullptr;  // [rows]
  Tallies tallies;
  const RowBias* biases = nullptr;
  // [any, ceil(vocab / 32)]. Token t is allowed if bit t % 32 of word t / 32 is set.
  const uint32_t* masks = nullptr;
  Tensor out;  // like `logits`
  // Guessed tokens that come before a row. They count as output, but may yet be rejected, and so
  // are not in its seat.
  const TokenId* drafts = nullptr;

  constexpr bool allows(const RowRules& row, TokenId id) const {
    if (row.mask < 0) return true;
    const int64_t words = (logits.columns + 31) / 32;
    return (masks[row.mask * words + id / 32] >> id % 32 & 1) != 0;
  }

  constexpr uint32_t tally(const RowRules& row, TokenId id) const {
    if (row.seat < 0) return 0;
    uint32_t uses = tallies.of(row.seat)[id];
    for (int i = 0; i < row.drafts; ++i) uses += drafts[row.first_draft + i] == id ? kInOutput : 0;
    return uses;
  }

  constexpr float bias(const RowRules& row, TokenId id) const {
    for (int low = row.first_bias, high = low + row.biases; low < high;) {
      const int middle = (low + high) / 2;
      if (biases[middle].id == id) return biases[middle].bias;
      if (biases[middle].id < id) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return 0;
  }
};

}  // namespace lockstep
