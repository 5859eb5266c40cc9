#pragma once

#include <array>

#include "worker/engine/step_limits.h"
#include "worker/model/arena.h"
#include "worker/model/caches.h"
#include "worker/model/step.h"
#include "worker/schedule/step_plan.h"

namespace lockstep {

// Tells recurrent layers which rows and slots each of a step's sequences has. For any other model
// it takes no memory and queues nothing.
class StateInputs {
 public:
  StateInputs(Backend& backend, const CacheLayout& layout, StepLimits limits);

  Status allocate(Arena& device, Arena& host);

  // For any plan of at most so many tokens in which nothing is scanned.
  StepRuns view(int tokens) const;

  // Queues the upload through staging area `turn`. It pads the stepped runs with empty ones, so
  // that view(tokens) serves as well as the result.
  StepRuns upload(const StepPlan& plan, int tokens, int turn);

 private:
  Backend& backend_;
  int chunk_;
  int sequences_;               // 0 without recurrent layers
  StateRun* device_ = nullptr;  // the stepped runs, and then the scanned
  std::array<StateRun*, kMaxStepsInFlight> staging_{};
};

}  // namespace lockstep
