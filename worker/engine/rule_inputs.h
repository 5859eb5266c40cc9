#pragma once

#include <array>
#include <span>

#include "worker/engine/step_inputs.h"

namespace lockstep {

// Turns the rules of step plans into device memory, and keeps the tallies up to date. A `turn` is a
// staging area, as in StepInputs.
class RuleInputs {
 public:
  RuleInputs(Backend& backend, Tallies tallies, StepLimits limits);

  Status allocate(Arena& device, Arena& host);

  // Queues the plan's histories and the upload of its rules. A plan with neither costs nothing.
  void upload(const StepPlan& plan, int turn);
  // Those of the last plan that had rules.
  void upload_masks(std::span<const uint32_t> masks, int turn);

  // That plan's rules, for Decoder::draw().
  AdjustLogits view() const;
  // Queues the tallying of what it drew, but for draws after a draft, which may not count.
  void tally(const TokenId* drawn);

 private:
  template <class T>
  struct Staged {
    Status allocate(int64_t count, Arena& device_arena, Arena& host_arena);
    // Copies the values to `turn`'s area, after those already there. Returns where they begin.
    int append(std::span<const T> values, int turn);
    int append(const T& value, int turn) { return append(std::span(&value, 1), turn); }
    // Uploads what has been appended, and returns how much that is.
    int flush(Backend& backend, int turn);

    T* device = nullptr;
    std::array<T*, kMaxStepsInFlight> host{};
    int64_t capacity = 0;
    int size = 0;
  };

  void upload_histories(const StepPlan& plan, int turn);
  void upload_untallied(const StepPlan& plan, int turn);
  void upload_rules(const StepPlan& plan, int turn);

  Backend& backend_;
  Tallies tallies_;
  StepLimits limits_;
  Staged<TallyRun> history_runs_, untallied_runs_, drawn_runs_;
  Staged<TokenId> history_tokens_, untallied_tokens_, drafts_;
  Staged<RowRules> rows_;
  Staged<RowBias> biases_;
  Staged<uint32_t> masks_;
  int tallied_draws_ = 0;
  int masked_draws_ = 0;
};

}  // namespace lockstep
