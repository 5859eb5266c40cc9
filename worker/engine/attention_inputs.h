#pragma once

#include <array>
#include <vector>

#include "worker/engine/step_limits.h"
#include "worker/model/arena.h"
#include "worker/model/caches.h"
#include "worker/model/step.h"
#include "worker/schedule/step_plan.h"

namespace lockstep {

// Tells attention where a step's sequences are cached: by a plan for each group of keys and values,
// or by TokenPages for latents. It fills in the groups of a Step that has its tokens and positions.
class AttentionInputs {
 public:
  AttentionInputs(Backend& backend, const CacheLayout& layout, StepLimits limits);

  Status allocate(Arena& device, Arena& host);

  // Launches widely enough for any plan in which a sequence has one token and at most `drafts`.
  void view(int drafts, Step& step) const;

  // Queues the upload through staging area `turn`, and fits the launches of a view to the plan.
  void upload(const StepPlan& plan, int turn, Step& step);

 private:
  // These two write `words`, and return how many.
  int64_t stage_plan(const StepPlan& plan, size_t group, int32_t* words,
                     AttentionLaunch& launch) const;
  int64_t stage_pages(const StepPlan& plan, int tokens, int32_t* words, TokenPages& pages) const;

  Backend& backend_;
  std::vector<AttentionShape> groups_;
  bool latent_;
  StepLimits limits_;
  int partial_slots_ = 0;
  std::vector<int64_t> offsets_{0};  // in words: one per group, and then the buffer's size
  OpScratch scratch_;
  int32_t* device_ = nullptr;
  std::array<int32_t*, kMaxStepsInFlight> staging_{};
};

}  // namespace lockstep
