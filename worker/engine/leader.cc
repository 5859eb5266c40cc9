#include "worker/engine/leader.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace lockstep {

Leader::Leader(const std::vector<SchedulerOptions>& groups, StepRunner& runner, Mesh* mesh,
               std::atomic<int64_t>& progress)
    : scheduler_(groups),
      runner_(runner),
      followers_(mesh, scheduler_.groups()),
      progress_(progress),
      results_(groups.size()) {}

void Leader::post(Message message) {
  {
    const std::lock_guard lock(mutex_);
    inbox_.push_back(std::move(message));
  }
  posted_.notify_one();
}

std::vector<Leader::Message> Leader::take_messages(bool wait) {
  std::unique_lock lock(mutex_);
  if (wait) posted_.wait_until(lock, last_launch_ + kIdlePulse, [this] { return !inbox_.empty(); });
  return std::exchange(inbox_, {});
}

Status Leader::run(const std::function<void(EngineReport)>& on_report) {
  EngineStats reported;
  for (bool busy = true;;) {
    EngineReport report;
    for (Message& message : take_messages(!busy)) {
      if (auto* const request = std::get_if<Request>(&message)) {
        const RequestId id = request->id;
        const Status admitted = scheduler_.submit(std::move(*request));
        if (!admitted) report.updates.push_back({.id = id, .error = admitted.error()});
      } else if (const auto* const id = std::get_if<RequestId>(&message)) {
        scheduler_.cancel(*id);
      } else {
        return {};
      }
    }
    LS_ASSIGN(busy, advance(report.updates));
    report.stats = scheduler_.stats();
    if (!report.updates.empty() || report.stats != reported) {
      reported = report.stats;
      on_report(std::move(report));
    }
    if (!busy && std::chrono::steady_clock::now() >= last_launch_ + kIdlePulse) LS_TRY(pulse());
  }
}

Result<bool> Leader::advance(std::vector<RequestUpdate>& updates) {
  while (runner_.in_flight() < runner_.depth()) {
    const std::optional<ReplicaStep> step = scheduler_.next();
    if (!step) break;
    LS_TRY(launch(*step));
  }
  if (runner_.in_flight() == 0) return false;
  LS_TRY(retire());
  std::ranges::move(scheduler_.commit(results_), std::back_inserter(updates));
  return true;
}

Status Leader::launch(const ReplicaStep& step) {
  ++progress_;
  last_launch_ = std::chrono::steady_clock::now();
  LS_TRY(followers_.launch(step));
  runner_.launch(step.plans.front(), step.shape);
  return {};
}

// A step counts only once every rank has finished it in good health. A rank that is aborted in
// mid-step can leave its peers' exchanges complete and their data wrong: NCCL's kernels stop
// waiting but go on signalling. On a GPU the next step runs while the answers travel.
Status Leader::retire() {
  LS_TRY(followers_.ask_to_retire());
  LS_ASSIGN(results_.front(), runner_.finish());
  ++progress_;
  return followers_.await_retired(results_);
}

// An empty step passes through every rank's thread and device, and so shows that they still work.
Status Leader::pulse() {
  const int groups = scheduler_.groups();
  LS_TRY(launch({std::vector<StepPlan>(groups), {.tokens = std::vector<int>(groups)}}));
  return retire();
}

}  // namespace lockstep
