#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/cache_group.h"
#include "base/engine.h"
#include "base/request.h"
#include "worker/schedule/group_choice.h"
#include "worker/schedule/step_plan.h"
#include "worker/schedule/token_filter.h"

namespace lockstep {

class SequenceProgress;

// What recurrent layers cache: one slot for a sequence of any length.
struct StateCache {
  int chunk = 0;  // tokens; at most a step's
  int slots = 0;  // for running sequences and snapshots together
};

struct SchedulerOptions {
  int vocab_size = 0;
  int max_model_len = 0;
  int max_sequences = 0;  // in one step
  int max_tokens = 0;     // in one step
  bool prefix_caching = true;
  std::vector<CacheGroup> groups;    // each with at least pages_to_serve() pages
  std::optional<StateCache> states;  // beside those or in their place; not with speculation
  Speculation speculation = Speculation::kOff;
  int max_drafts = 0;  // of one sequence in one step
  // About how many tokens a step holds before it takes twice as long as a step of one.
  int cheap_tokens = 1;
};

// The fewest pages of a group with which one sequence of `max_model_len` tokens runs to its end.
int pages_to_serve(int window, int max_model_len, int max_step_tokens);

// Decides what each step of one attention group computes. It has no clock, thread or device.
class Scheduler {
 public:
  explicit Scheduler(SchedulerOptions options);
  ~Scheduler();

  // Refuses a request that the engine could not run, whatever its fields hold. One with a
  // grammar comes with its filter, which has accepted the output so far.
  Status submit(Request request, std::unique_ptr<TokenFilter> filter = nullptr);

  // Whether the request has been submitted, and has neither finished nor been cancelled.
  bool holds(RequestId id) const;

  // What a request that has not been submitted would find here.
  GroupOffer offer(SequenceProgress& progress) const;

  // The request gets no further update. An unknown id is ignored.
  void cancel(RequestId id);

  // The next step, or nothing if there is no work until a commit or a submit.
  // At most two steps may be uncommitted. It appends to `changes`, if that is given.
  std::optional<StepPlan> next(BatchChanges* changes = nullptr);

  // Whether next() must wait for the steps in flight, as their drafts or proposals decide it.
  bool awaits_commit() const;

  // The masks of the oldest uncommitted step, in the order of its rules and each of mask_size().
  // Call it once for a plan that has any, before the step draws.
  std::vector<uint32_t> masks();

  // Retires the oldest uncommitted step.
  std::vector<RequestUpdate> commit(uint64_t step, const StepResult& result);

  EngineStats stats() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
