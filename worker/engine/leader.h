#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <variant>
#include <vector>

#include "worker/engine/followers.h"
#include "worker/engine/step_runner.h"
#include "worker/schedule/replica_scheduler.h"

namespace lockstep {

// Rank 0's step loop. It plans the next step while the device runs this one, for every attention
// group of the replica.
class Leader {
 public:
  // `groups` has an entry for each attention group. `mesh` is null in a replica of one. `progress`
  // is as in Rank.
  Leader(const std::vector<SchedulerOptions>& groups, StepRunner& runner, Mesh* mesh,
         std::atomic<int64_t>& progress);

  // Until stop(), or a failure.
  Status run(const std::function<void(EngineReport)>& on_report);

  // Thread-safe. They take effect in order, before the next step is planned.
  void submit(Request request) { post(std::move(request)); }
  void cancel(RequestId id) { post(id); }
  void stop() { post(Stop{}); }

 private:
  struct Stop {};
  using Message = std::variant<Request, RequestId, Stop>;

  void post(Message message);
  std::vector<Message> take_messages(bool wait);
  Status launch(const ReplicaStep& step);
  // Leaves the oldest step's results in results_.
  Status retire();
  Status pulse();
  // False if there was nothing to do.
  Result<bool> advance(std::vector<RequestUpdate>& updates);

  ReplicaScheduler scheduler_;
  StepRunner& runner_;
  Followers followers_;
  std::atomic<int64_t>& progress_;
  std::chrono::steady_clock::time_point last_launch_;
  std::vector<StepResult> results_;  // one for each attention group

  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<Message> inbox_;
};

}  // namespace lockstep
