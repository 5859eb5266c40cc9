#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/cache_group.h"
#include "base/penalties.h"
#include "base/request.h"

namespace lockstep {

// The pages of one sequence in one cache group: pages[i] holds the positions from
// (first + i) * kPageTokens. They cover all that the step reads and writes.
struct PageTable {
  int first = 0;
  std::vector<PageId> pages;

  bool operator==(const PageTable&) const = default;
};

// The slots of recurrent state of one sequence. No other sequence of the step uses one that it
// writes.
struct StepState {
  int source = -1;  // holds the state before its first token; negative at position 0
  int slot = 0;     // takes the state after its last, and may be `source`
  // The first so many tokens are the prompt's, and are scanned in chunks. They start on a chunk
  // border, and end on one or with the prompt. The rest are stepped one by one.
  int scanned = 0;
  int snapshot = -1;       // if not negative, a slot for the state after `snapshot_after`
  int snapshot_after = 0;  // of the scanned tokens, in whole chunks

  bool operator==(const StepState&) const = default;
};

// Consecutive tokens of one sequence. The cache holds the positions before `position`; whatever it
// holds from there on is overwritten or ignored, which is how a sequence is truncated.
struct StepSequence {
  int position = 0;
  std::vector<TokenId> tokens;    // may be empty, and may hold fed_token() values
  std::vector<PageTable> tables;  // one per cache group
  // The last so many tokens are guesses. The sequence then has just one other, and each has a draw.
  int drafts = 0;
  // The token after the last, if it is known. A predictor's row is made from its token's successor,
  // which is this, or what the token's draw yields, or else the next of `tokens`.
  std::optional<TokenId> next;
  std::optional<StepState> state;  // with recurrent layers

  bool operator==(const StepSequence&) const = default;
};

// Stands for the token that draw `index` of the step just before yields. The device substitutes it,
// so a step can be launched before the previous one has been read back.
constexpr TokenId fed_token(int index) { return -1 - index; }

// Draws or scores the token that follows one of the step's tokens.
struct StepDraw {
  int sequence = 0;  // index into StepPlan::sequences
  int offset = 0;    // index into that sequence's tokens
  Sampling sampling;
  std::optional<TokenId> forced;  // score this token in place of drawing one
  std::optional<int> logprobs;

  bool operator==(const StepDraw&) const = default;
};

// What changes the logits of one draw.
struct StepRules {
  int draw = 0;  // index into StepPlan::draws
  Penalties penalties;
  // With penalties. The device tallies the drawn token there, unless the draw follows a draft.
  int seat = -1;
  std::vector<TokenBias> biases;  // ids ascending; -inf bans a token
  // The draw waits for a mask. That follows the plan, as it depends on the step before.
  bool masked = false;
  // Output that was drawn after drafts in an earlier step, and that the seat takes before this one.
  std::vector<TokenId> untallied;

  bool operator==(const StepRules&) const = default;
};

// Gives a seat, where the device tallies tokens for penalties, to a sequence that starts or
// resumes.
struct StepHistory {
  int seat = 0;
  int prompt_length = 0;
  std::vector<TokenId> tokens;  // the prompt, and the output so far

  bool operator==(const StepHistory&) const = default;
};

// One forward pass of one attention group, as a value from which each of its ranks derives its
// inputs. A token has at most one draw.
struct StepPlan {
  uint64_t id = 0;
  std::vector<StepSequence> sequences;
  std::vector<StepDraw> draws;
  std::vector<StepRules> rules;  // of the draws that have any, in their order
  std::vector<StepHistory> histories;

  int masks() const {
    int count = 0;
    for (const StepRules& each : rules) count += each.masked ? 1 : 0;
    return count;
  }

  bool operator==(const StepPlan&) const = default;
};

// What every rank must know of all the plans of one step of a replica.
struct StepShape {
  std::vector<int> tokens;    // of each attention group
  bool single_tokens = true;  // no sequence of any group has more than one, or any to scan
  bool decoding = true;       // likewise, leaving out drafts

  // Appends the next group.
  void add(const StepPlan& plan) {
    int& sum = tokens.emplace_back();
    for (const StepSequence& sequence : plan.sequences) {
      sum += static_cast<int>(sequence.tokens.size());
      const bool scans = sequence.state && sequence.state->scanned > 0;
      single_tokens &= !scans && sequence.tokens.size() <= 1;
      decoding &= !scans && std::ssize(sequence.tokens) - sequence.drafts <= 1;
    }
  }

  bool operator==(const StepShape&) const = default;
};

// What planning a step did to the batch.
struct BatchChanges {
  std::vector<RequestId> started;  // admitted for the first time
  std::vector<RequestId> preempted;
};

// The attention groups of a replica take each step together.
struct ReplicaStep {
  std::vector<StepPlan> plans;  // one for each group; empty for one that has no work
  StepShape shape;
  BatchChanges changes;  // for the leader alone
};

struct StepResult {
  std::vector<ScoredToken> tokens;  // one per draw
  // From a model with a predictor, one per draw: its guess at the token after the one drawn.
  std::vector<TokenId> proposals;

  bool operator==(const StepResult&) const = default;
};

}  // namespace lockstep
