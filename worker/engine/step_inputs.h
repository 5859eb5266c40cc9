#pragma once

#include <array>
#include <vector>

#include "worker/engine/attention_inputs.h"
#include "worker/engine/state_inputs.h"

namespace lockstep {

// Turns step plans into device memory. An array's address depends only on the sizes of the step,
// so a recorded graph finds every later step of its size in the same place.
class StepInputs {
 public:
  // `predicts`: the model has a predictor, which takes inputs of its own.
  StepInputs(Backend& backend, const CacheLayout& layout, StepLimits limits, bool predicts);

  // `fed` is where each step leaves the tokens that it drew.
  Status allocate(const TokenId* fed, Arena& device, Arena& host);

  // A step of these sizes, launched widely enough for any plan in which a sequence has one token
  // and at most `drafts`.
  Step view(int tokens, int draws, int drafts) const;

  // Queues the upload of a plan padded to these sizes, through staging area `turn`. Padding tokens
  // touch no cache, and padding draws are greedy.
  Step upload(const StepPlan& plan, int tokens, int draws, int turn);

 private:
  // In words from the start of the buffer.
  struct Offsets {
    int64_t rules, proposal_rules, rows, ids, next_ids, positions, slots, end;
  };

  Offsets offsets(int tokens, int draws) const;
  // In this order.
  void stage_tokens(const StepPlan& plan, int tokens, const Offsets& at, int32_t* words) const;
  void stage_draws(const StepPlan& plan, int draws, const Offsets& at, int32_t* words) const;
  static void stage_predictor(const StepPlan& plan, int draws, const Offsets& at, int32_t* words);

  Backend& backend_;
  size_t groups_;
  StepLimits limits_;
  bool predicts_;
  AttentionInputs attention_;
  StateInputs states_;
  const TokenId* fed_ = nullptr;
  int32_t* device_ = nullptr;
  std::array<int32_t*, kMaxStepsInFlight> staging_{};
};

}  // namespace lockstep
