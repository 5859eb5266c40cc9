#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "worker/schedule/drafter.h"
#include "worker/schedule/sequence_pages.h"
#include "worker/schedule/sequence_progress.h"
#include "worker/schedule/sequence_rules.h"
#include "worker/schedule/sequence_state.h"

namespace lockstep {

// Shared with the steps in flight, so its caches are released only when the last of them retires.
struct ScheduledSequence {
  SequenceProgress progress;
  std::unique_ptr<SequenceRules> rules;  // null for most
  std::unique_ptr<Drafter> drafter;      // null without speculation
  uint64_t arrival = 0;
  std::unique_ptr<SequencePages> pages;  // none while it waits
  std::unique_ptr<SequenceState> state;  // likewise, and none without recurrent layers
  std::optional<int> cached_tokens;      // set on first admission
  int seat = -1;                         // held while it runs, if it has penalties
  int tallied = 0;                       // tokens in the seat once the steps in flight have run
  bool ended = false;                    // finished or cancelled
};

// One sequence's part in a step.
struct StepShare {
  // Appends it to the plan. The sequence holds the pages.
  void add_to(StepPlan& plan);

  int masks() const { return masked ? 1 + static_cast<int>(drafts.size()) : 0; }
  // Writes that many, once the step before has been committed.
  void fill(std::span<uint32_t> rows);

  // Given its draws' results, how many of the drafts are the tokens drawn at their positions.
  int accepted(std::span<const ScoredToken> results) const;
  // Gives a sequence that has not ended all but the draws after a rejected draft.
  RequestUpdate advance(std::span<const ScoredToken> results,
                        std::span<const TokenId> proposals) const;

  std::shared_ptr<ScheduledSequence> sequence;
  int end = 0;                  // the step computes up to this position
  std::vector<TokenId> drafts;  // and then these

  size_t draws = 0;
  bool masked = false;  // its draws are, but for scores of the prompt
  int possible = 0;     // of the drafts, those before any that the grammar forbids
};

}  // namespace lockstep
