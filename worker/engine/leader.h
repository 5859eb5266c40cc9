#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <variant>
#include <vector>

#include "worker/comm/mesh.h"
#include "worker/engine/step_runner.h"
#include "worker/schedule/scheduler.h"

namespace lockstep {

// Rank 0's step loop. It plans the next step while the device runs this one, and sends each plan
// to the other ranks.
class Leader {
 public:
  // `mesh` is null in a replica of one. `progress` is as in Rank.
  Leader(SchedulerOptions options, StepRunner& runner, Mesh* mesh, std::atomic<int64_t>& progress);

  // Until stop(), or a failure.
  Status run(const std::function<void(EngineReport)>& on_report);

  // Thread-safe. They take effect in order, before the next step is planned.
  void submit(Request request) { post(std::move(request)); }
  void cancel(RequestId id) { post(id); }
  void stop() { post(Stop{}); }

 private:
  struct Stop {};
  using Message = std::variant<Request, RequestId, Stop>;

  int ranks() const { return mesh_ ? mesh_->shard().ranks : 1; }
  void post(Message message);
  std::vector<Message> take_messages(bool wait);
  Status launch(const StepPlan& plan);
  Result<StepResult> retire();
  Status tell_others(std::string_view message);
  Status pulse();
  // False if there was nothing to do.
  Result<bool> advance(std::vector<RequestUpdate>& updates);

  Scheduler scheduler_;
  StepRunner& runner_;
  Mesh* mesh_;
  std::atomic<int64_t>& progress_;
  std::chrono::steady_clock::time_point last_launch_;

  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<Message> inbox_;
};

// The loop of every other rank: runs what rank 0 sends, until the mesh is aborted or something
// fails.
Status follow(StepRunner& runner, Mesh& mesh, std::atomic<int64_t>& progress);

}  // namespace lockstep
