#include "worker/engine/leader.h"

#include <algorithm>
#include <iterator>

namespace lockstep {

Leader::Leader(SchedulerOptions options, StepRunner& runner, WorkerEngine::Listener listener)
    : scheduler_(std::move(options)),
      runner_(runner),
      listener_(std::move(listener)),
      thread_([this] { run(); }) {}

Leader::~Leader() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_one();
  thread_.join();
}

void Leader::post(Message message) {
  {
    const std::lock_guard lock(mutex_);
    inbox_.push_back(std::move(message));
  }
  posted_.notify_one();
}

void Leader::run() {
  EngineStats reported;
  for (bool idle = false;;) {
    EngineReport report;
    if (!take_messages(idle, report.updates)) return;
    launch_steps();
    idle = in_flight_.empty();
    if (!idle) {
      const Result<StepResult> result = runner_.finish();
      if (!result) return listener_.on_failure(result.error());
      std::ranges::move(scheduler_.commit(in_flight_.front(), *result),
                        std::back_inserter(report.updates));
      in_flight_.pop_front();
    }
    report.stats = scheduler_.stats();
    if (report.updates.empty() && report.stats == reported) continue;
    reported = report.stats;
    listener_.on_report(std::move(report));
  }
}

bool Leader::take_messages(bool wait, std::vector<RequestUpdate>& refusals) {
  std::vector<Message> messages;
  {
    std::unique_lock lock(mutex_);
    if (wait) posted_.wait(lock, [this] { return stopping_ || !inbox_.empty(); });
    if (stopping_) return false;
    messages.swap(inbox_);
  }
  for (Message& message : messages) {
    if (auto* const request = std::get_if<Request>(&message)) {
      const RequestId id = request->id;
      const Status admitted = scheduler_.submit(std::move(*request));
      if (!admitted) refusals.push_back({.id = id, .error = admitted.error()});
    } else {
      scheduler_.cancel(std::get<RequestId>(message));
    }
  }
  return true;
}

void Leader::launch_steps() {
  while (runner_.in_flight() < runner_.depth()) {
    const std::optional<StepPlan> plan = scheduler_.next();
    if (!plan) return;
    runner_.launch(*plan);
    in_flight_.push_back(plan->id);
  }
}

}  // namespace lockstep
