#include "cli/local_workers.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>
#include <utility>

#include "cli/worker.h"
#include "system/log.h"

namespace lockstep {
namespace {

constexpr int kMaxStarts = 3;
constexpr int kMaxFormings = 3;
constexpr std::chrono::seconds kRetryPause{30};
constexpr std::chrono::seconds kStopPatience{5};

// A wildcard can be listened on, but not connected to.
HostPort reachable(HostPort address) {
  if (address.host == "0.0.0.0" || address.host == "::") address.host = "127.0.0.1";
  return address;
}

}  // namespace

LocalWorkers::LocalWorkers(const std::vector<LocalWorker>& workers, int ranks, std::string token,
                           std::string log_level)
    : ranks_(ranks), token_(std::move(token)), log_level_(std::move(log_level)) {
  for (const LocalWorker& worker : workers) slots_.push_back({worker});
}

Status LocalWorkers::start(const HostPort& cluster) {
  const std::lock_guard lock(mutex_);
  coordinator_ = reachable(cluster);
  for (Slot& slot : slots_) LS_TRY(spawn(slot));
  return {};
}

// A worker exits only after its failure has been observed, so the reason is never missed.
Status LocalWorkers::check(const ClusterView& view) {
  const std::lock_guard lock(mutex_);
  if (failure_) return Failure(*failure_);
  const bool all_spare = view.spares >= std::ssize(slots_) && view.spares == view.workers;
  if (!has_served_ && all_spare && !view.shortfall.empty()) {
    return exhausted("no replica fits: {}", view.shortfall);
  }
  for (Slot& slot : slots_) {
    if (slot.retry_at) {
      if (std::chrono::steady_clock::now() >= *slot.retry_at) LS_TRY(spawn(slot));
    } else if (const auto& exit = slot.process->poll()) {
      LS_TRY(replace(slot, *exit));
    }
  }
  return {};
}

// A device that stays broken must not end the replicas that the others can still form.
Status LocalWorkers::replace(Slot& slot, const ChildProcess::Exit& exit) {
  const std::string what = fmt::format("the worker for {} (pid {}) {}", slot.worker.device,
                                       slot.process->pid(), exit.how);
  if (std::exchange(slot.is_spare, false)) {
    slot.starts = 0;
  } else if (slot.starts >= kMaxStarts || (!has_served_ && !exit.clean)) {
    const std::string cause =
        slot.complaint.empty() ? what + " before it could serve" : slot.complaint;
    slot.retry_at = std::chrono::steady_clock::now() + kRetryPause;
    const auto left = std::ranges::count_if(slots_, [](const Slot& s) { return !s.retry_at; });
    if (!has_served_ || left < ranks_) return internal_error("{}", cause);
    log_warning("{}; serving without it, and trying again in {} s", cause, kRetryPause.count());
    return {};
  }
  log_warning("{}; starting another", what);
  return spawn(slot);
}

void LocalWorkers::stop() {
  {
    const std::lock_guard lock(mutex_);
    for (const Slot& slot : slots_) {
      if (slot.process) slot.process->signal(SIGTERM);
    }
  }
  const auto deadline = std::chrono::steady_clock::now() + kStopPatience;
  while (!all_exited() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  const std::lock_guard lock(mutex_);
  slots_.clear();
}

void LocalWorkers::observe(const Notice& notice) {
  const std::lock_guard lock(mutex_);
  if (!has_served_) observe_forming(notice);
  const auto slot = std::ranges::find_if(
      slots_, [&](const Slot& s) { return s.process && s.process->pid() == notice.pid; });
  if (slot == slots_.end() || notice.host != host_name()) return;
  if (notice.kind == Notice::Kind::kJoined || notice.kind == Notice::Kind::kAssigned) {
    slot->is_spare = notice.kind == Notice::Kind::kJoined;
  } else if (notice.kind == Notice::Kind::kReady) {
    slot->starts = 0;
  } else if (notice.kind == Notice::Kind::kLoadFailed || notice.kind == Notice::Kind::kRefused) {
    // Once the model has been served, a fresh process may well succeed where this one failed.
    if (!has_served_ && !failure_) failure_ = Error{ErrorCode::kInternal, notice.text};
    slot->complaint = notice.text;
  } else if (notice.kind == Notice::Kind::kSilent || notice.kind == Notice::Kind::kHung) {
    slot->process->signal(SIGKILL);
  }
}

void LocalWorkers::observe_forming(const Notice& notice) {
  has_served_ = notice.kind == Notice::Kind::kReady;
  if (notice.kind == Notice::Kind::kFormingTimedOut ||
      (notice.kind == Notice::Kind::kFormingFailed && ++failed_formings_ >= kMaxFormings)) {
    if (!failure_) failure_ = Error{ErrorCode::kInternal, notice.text};
  }
}

Status LocalWorkers::spawn(Slot& slot) {
  const LocalWorker& worker = slot.worker;
  std::vector<std::string> words{"worker", "--coordinator=" + coordinator_.text(),
                                 "--device=" + worker.device, "--log-level=" + log_level_,
                                 fmt::format("--device-sharers={}", worker.sharers)};
  if (worker.threads > 0) words.push_back(fmt::format("--threads={}", worker.threads));
  // The token goes by environment, since anyone on the host can read a command line.
  LS_ASSIGN(ChildProcess process,
            ChildProcess::start(words, {fmt::format("{}={}", kClusterTokenVariable, token_)}));
  slot.process.emplace(std::move(process));
  slot.complaint.clear();
  slot.retry_at.reset();
  ++slot.starts;
  return {};
}

bool LocalWorkers::all_exited() {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(slots_, [](Slot& s) { return !s.process || s.process->poll(); });
}

}  // namespace lockstep
