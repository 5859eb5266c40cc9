#pragma once

#include <array>
#include <vector>

#include "worker/model/arena.h"
#include "worker/model/step.h"
#include "worker/schedule/step_plan.h"

namespace lockstep {

// The most that a step may hold.
struct StepLimits {
  int sequences = 0;
  int tokens = 0;
  int context = 0;
};

// How many steps may be launched and not yet read back.
inline constexpr int kMaxStepsInFlight = 2;

// Turns step plans into device memory. An array's address depends only on the sizes of the step,
// so a recorded graph finds every later step of its size in the same place.
class StepInputs {
 public:
  StepInputs(Backend& backend, std::vector<AttentionShape> groups, StepLimits limits);

  // `fed` is where each step leaves the tokens that it drew.
  Status allocate(const TokenId* fed, Arena& device, Arena& host);

  // A step of these sizes, launched widely enough for any plan of single tokens.
  Step view(int tokens, int draws) const;

  // Queues the upload of a plan padded to these sizes, through staging area `turn`. Padding tokens
  // touch no cache, and padding draws are greedy.
  Step upload(const StepPlan& plan, int tokens, int draws, int turn);

 private:
  // In words from the start of the buffer.
  struct Offsets {
    int64_t rules, rows, ids, positions, slots, end;
  };

  Offsets offsets(int tokens, int draws) const;
  void stage_tokens(const StepPlan& plan, int tokens, const Offsets& at, int32_t* words) const;
  void stage_draws(const StepPlan& plan, int draws, const Offsets& at, int32_t* words) const;
  AttentionPlan plan_group(const StepPlan& plan, size_t group) const;

  Backend& backend_;
  std::vector<AttentionShape> groups_;
  StepLimits limits_;
  int partial_slots_ = 0;
  std::vector<int64_t> plan_offsets_;  // one per group, and then the buffer's size
  const TokenId* fed_ = nullptr;
  float* partials_ = nullptr;
  int32_t* device_ = nullptr;
  std::array<int32_t*, kMaxStepsInFlight> staging_{};
};

}  // namespace lockstep
