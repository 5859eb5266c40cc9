#pragma once

#include <cstdint>
#include <vector>

#include "worker/schedule/scheduler.h"

namespace lockstep {

// A device whose "model" is a hash. Each cache slot stores a token and a hash of its prefix, and a
// draw depends on every slot that its position sees in every group, so a wrong, stale or
// overwritten page changes the output. It throws on a plan that breaks the contract of StepPlan.
class FakeDevice {
 public:
  explicit FakeDevice(SchedulerOptions options);

  StepResult run(const StepPlan& plan);

 private:
  struct Slot {
    TokenId token = 0;
    uint64_t prefix = 0;
    bool written = false;
  };

  Slot& slot(const StepSequence& sequence, size_t group, int position);
  TokenId resolve(TokenId token) const;
  void write(const StepSequence& sequence);
  ScoredToken draw(const StepSequence& sequence, const StepDraw& draw);

  SchedulerOptions options_;
  std::vector<std::vector<Slot>> slots_;  // [group][page * kPageTokens + offset]
  StepResult previous_;
};

// All the updates of `request` as one, worked out with no scheduler and no pages.
RequestUpdate answer_alone(const Request& request, const SchedulerOptions& options);

// Adds `update` to the earlier ones of its request.
void append(RequestUpdate& total, const RequestUpdate& update);

// Throws if `condition` is false, which ends the test with `what`.
void require(bool condition, const char* what);

}  // namespace lockstep
