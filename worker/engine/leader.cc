#include "worker/engine/leader.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "worker/engine/rank_messages.h"

namespace lockstep {
namespace {

// From rank 0 it asks for the oldest step to be retired, and from the others it says that it was.
// No plan is encoded as this.
constexpr std::string_view kRetire;

}  // namespace

Leader::Leader(SchedulerOptions options, StepRunner& runner, Mesh* mesh,
               std::atomic<int64_t>& progress)
    : scheduler_(std::move(options)), runner_(runner), mesh_(mesh), progress_(progress) {}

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
    const std::optional<StepPlan> plan = scheduler_.next();
    if (!plan) break;
    LS_TRY(launch(*plan));
  }
  if (runner_.in_flight() == 0) return false;
  const uint64_t step = runner_.oldest_step();
  LS_ASSIGN(const StepResult result, retire());
  std::ranges::move(scheduler_.commit(step, result), std::back_inserter(updates));
  return true;
}

Status Leader::launch(const StepPlan& plan) {
  ++progress_;
  last_launch_ = std::chrono::steady_clock::now();
  if (mesh_) LS_TRY(tell_others(encode(plan)));
  runner_.launch(plan);
  return {};
}

// A step counts only once every rank has finished it in good health. A rank that is aborted in
// mid-step can leave its peers' exchanges complete and their data wrong: NCCL's kernels stop
// waiting but go on signalling. On a GPU the next step runs while the answers travel.
Result<StepResult> Leader::retire() {
  LS_TRY(tell_others(kRetire));
  LS_ASSIGN(StepResult result, runner_.finish());
  ++progress_;
  for (int rank = 1; rank < ranks(); ++rank) LS_TRY(mesh_->receive(rank));
  return result;
}

Status Leader::tell_others(std::string_view message) {
  for (int rank = 1; rank < ranks(); ++rank) LS_TRY(mesh_->send(rank, message));
  return {};
}

// An empty step passes through every rank's thread and device, and so shows that they still work.
Status Leader::pulse() {
  LS_TRY(launch({}));
  LS_TRY(retire());
  return {};
}

Status follow(StepRunner& runner, Mesh& mesh, std::atomic<int64_t>& progress) {
  while (true) {
    LS_ASSIGN(const std::string message, mesh.receive(0));
    if (message == kRetire) {
      LS_TRY(runner.finish());
      ++progress;
      LS_TRY(mesh.send(0, kRetire));
    } else {
      LS_ASSIGN(const StepPlan plan, decode_plan(message));
      ++progress;
      runner.launch(plan);
    }
  }
}

}  // namespace lockstep
