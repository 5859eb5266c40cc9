#pragma once

#include <array>
#include <vector>

#include "worker/engine/step_limits.h"
#include "worker/model/arena.h"
#include "worker/model/caches.h"
#include "worker/model/step.h"
#include "worker/schedule/step_plan.h"

namespace lockstep {

// Tells attention where a step's sequences are cached, in the ways that each group's GroupAccess
// asks for. It fills in the groups of a Step that has its tokens, positions and slots.
class AttentionInputs {
 public:
  AttentionInputs(Backend& backend, const CacheLayout& layout, StepLimits limits);

  Status allocate(Arena& device, Arena& host);

  // Launches widely enough for any plan in which a sequence has one token and at most `drafts`.
  void view(int drafts, Step& step) const;

  // Queues the upload through staging area `turn`, and fits the launches of a view to the plan.
  void upload(const StepPlan& plan, int turn, Step& step);

 private:
  // Where a group's inputs are in the buffer, in words. One that it does not need is empty.
  struct Group {
    AttentionShape shape;
    Range plan, list;
  };

  // These two write `words`, and return how many.
  int64_t stage_plan(const StepPlan& plan, size_t group, int32_t* words,
                     AttentionLaunch& launch) const;
  int64_t stage_list(const StepPlan& plan, size_t group, int tokens, int32_t* words,
                     TokenPages& pages) const;

  Backend& backend_;
  std::vector<Group> groups_;
  StepLimits limits_;
  int partial_slots_ = 0;
  int64_t words_ = 0;
  OpScratch scratch_;
  int32_t* device_ = nullptr;
  std::array<int32_t*, kMaxStepsInFlight> staging_{};
};

}  // namespace lockstep
