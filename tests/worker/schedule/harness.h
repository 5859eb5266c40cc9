#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "tests/worker/schedule/fake_device.h"
#include "worker/schedule/scheduler.h"

namespace lockstep {

// A scheduler on a fake device. After every event it checks the scheduler's invariants and that
// each request has received a start of the answer that it would get alone, and throws if not.
class Harness {
 public:
  explicit Harness(const SchedulerOptions& options);

  void submit(const Request& request);
  void cancel(RequestId id);
  // Loses the scheduler and the device, and replays each live request on new ones.
  void fail_over();
  std::optional<StepPlan> launch();
  std::vector<RequestUpdate> retire();

  // One turn of an engine's loop: launches a step if fewer than `depth` are in flight and there is
  // one, or else retires a step. False when there is nothing to do.
  bool turn(int depth);
  void drain(int depth);

  // Serves `request` and all others to their end, and returns its cached_tokens.
  int serve(const Request& request);

  EngineStats stats() const { return scheduler_->stats(); }
  std::vector<RequestId> live() const;
  int finished() const { return finished_; }

 private:
  struct Client {
    Request request;
    RequestUpdate expected;
    RequestUpdate received;
    std::optional<int> cached_tokens;
    int reusable = 0;     // the most that cached_tokens may be
    int max_length = 0;   // of prompt and output
    int draws_left = 0;   // before max_tokens or max_model_len
    int scores_left = 0;  // to be planned
  };

  void check_shape(const StepPlan& plan) const;
  void check_drafts(const StepPlan& plan) const;
  void check_writes(const StepPlan& plan) const;
  void count_draws(const StepPlan& plan);
  void supply_masks();
  void receive(const RequestUpdate& update);
  void check_gauges() const;

  SchedulerOptions options_;
  std::unique_ptr<Scheduler> scheduler_;
  FakeDevice device_;
  std::deque<StepPlan> in_flight_;
  std::vector<uint32_t> masks_;          // of the oldest
  std::map<RequestId, Client> clients_;  // neither finished nor cancelled
  int finished_ = 0;
};

}  // namespace lockstep
