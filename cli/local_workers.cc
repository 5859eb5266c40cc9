#include "cli/local_workers.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "cli/worker.h"
#include "cli/worker_port.h"
#include "system/log.h"
#include "worker/metrics/merge.h"

namespace lockstep {
namespace {

constexpr int kMaxStarts = 3;
constexpr int kMaxFormings = 3;
constexpr std::chrono::seconds kRetryPause{30};
constexpr std::chrono::seconds kStopPatience{5};
constexpr std::chrono::milliseconds kExitPoll{10};

// A wildcard can be listened on, but not connected to.
HostPort reachable(HostPort address) {
  if (address.host == "0.0.0.0" || address.host == "::") address.host = "127.0.0.1";
  return address;
}

}  // namespace

LocalWorkers::LocalWorkers(const std::vector<LocalWorker>& workers, Options options)
    : options_(std::move(options)) {
  for (const LocalWorker& worker : workers) slots_.push_back({worker});
}

std::string LocalWorkers::Slot::name() const {
  return fmt::format("the worker for {} (pid {})", worker.device, process->pid());
}

Status LocalWorkers::start(const HostPort& cluster) {
  const std::lock_guard lock(mutex_);
  coordinator_ = reachable(cluster);
  for (Slot& slot : slots_) LS_TRY(spawn(slot));
  return {};
}

Status LocalWorkers::check(const ClusterView& view) {
  {
    const std::lock_guard lock(mutex_);
    const bool all_spare = view.spares >= std::ssize(slots_) && view.spares == view.workers;
    if (!failure_ && !has_served_ && all_spare && !view.shortfall.empty()) {
      return exhausted("no replica fits: {}", view.shortfall);
    }
  }
  return tend();
}

// A worker exits only after its failure has been observed, and after its last news. So with the
// exits noted first, the reason is never missed.
Status LocalWorkers::tend() {
  const std::lock_guard lock(mutex_);
  if (failure_) return Failure(*failure_);
  std::vector<Slot*> ended;
  for (Slot& slot : slots_) {
    if (slot.retry_at) {
      if (Clock::now() >= *slot.retry_at) LS_TRY(spawn(slot));
    } else if (slot.process->poll()) {
      ended.push_back(&slot);
    }
  }
  hear_news();
  for (Slot* const slot : ended) LS_TRY(replace(*slot, *slot->process->poll()));
  return {};
}

void LocalWorkers::hear_news() {
  // A pause of this process, or of its whole container, is not the workers' silence.
  const Clock::time_point now = Clock::now();
  const auto passed =
      std::min<Clock::duration>(now - std::exchange(last_hearing_, now), kHeartbeatInterval);
  for (Slot& slot : slots_) {
    if (!slot.pipe) continue;
    if (std::optional<WorkerNews> news = slot.pipe->take()) {
      slot.news = std::move(*news);
      slot.silence = Clock::duration::zero();
    } else if (slot.silence) {
      *slot.silence += passed;
    }
    if (!options_.observes_notices && slot.silence) judge_by_news(slot);
  }
}

void LocalWorkers::judge_by_news(Slot& slot) {
  using enum WorkerPhase;
  const WorkerPhase phase = slot.news.phase;
  if (phase != kStarting && phase != kLooking) slot.is_spare = phase == kSpare || phase == kWaiting;
  if (phase == kServing) {
    slot.starts = 0;
    has_served_ = true;
  }
  if (*slot.silence <= slot.news.heartbeat_timeout) return;
  slot.silence.reset();
  if (slot.process->poll()) return;
  log_warning("{} has fallen silent", slot.name());
  slot.process->signal(SIGKILL);
}

// A device that stays broken must not end the replicas that the others can still form.
Status LocalWorkers::replace(Slot& slot, const ChildProcess::Exit& exit) {
  const std::string what = fmt::format("{} {}", slot.name(), exit.how);
  slot.news = {};
  slot.silence.reset();
  if (std::exchange(slot.is_spare, false)) {
    slot.starts = 0;
  } else if (slot.starts >= kMaxStarts || (!has_served_ && !exit.clean)) {
    const std::string cause =
        slot.complaint.empty() ? what + " before it could serve" : slot.complaint;
    slot.retry_at = Clock::now() + kRetryPause;
    const auto left = std::ranges::count_if(slots_, [](const Slot& s) { return !s.retry_at; });
    if (!has_served_ || left < options_.ranks) return internal_error("{}", cause);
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
  const auto deadline = Clock::now() + kStopPatience;
  while (!all_exited() && Clock::now() < deadline) {
    std::this_thread::sleep_for(kExitPoll);
  }
  const std::lock_guard lock(mutex_);
  slots_.clear();
}

Status LocalWorkers::drain() {
  std::vector<Slot*> running;
  {
    const std::lock_guard lock(mutex_);
    for (Slot& slot : slots_) {
      if (!slot.process || slot.process->poll()) continue;
      slot.process->signal(SIGTERM);
      running.push_back(&slot);
    }
  }
  while (!all_exited()) std::this_thread::sleep_for(kExitPoll);
  const std::lock_guard lock(mutex_);
  for (Slot* const slot : running) {
    const ChildProcess::Exit& exit = *slot->process->poll();
    if (!exit.clean) return internal_error("{} {} while draining", slot->name(), exit.how);
  }
  return {};
}

std::string LocalWorkers::metrics_text() {
  std::vector<WorkerScrape> scrapes;
  {
    const std::lock_guard lock(mutex_);
    for (int index = 0; const Slot& slot : slots_) scrapes.push_back({index++, slot.news.metrics});
  }
  return merge_worker_metrics(scrapes);
}

WorkerPhase LocalWorkers::phase() {
  const std::lock_guard lock(mutex_);
  WorkerPhase phase = WorkerPhase::kSpare;
  for (const Slot& slot : slots_) {
    if (!is_ready(slot.news.phase)) return slot.news.phase;
    if (slot.news.phase == WorkerPhase::kServing) phase = WorkerPhase::kServing;
  }
  return phase;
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
  std::vector<std::string> words{"worker", "--child", "--coordinator=" + coordinator_.text(),
                                 "--device=" + worker.device,
                                 fmt::format("--device-sharers={}", worker.sharers)};
  if (worker.threads > 0) words.push_back(fmt::format("--threads={}", worker.threads));
  words.insert(words.end(), options_.flags.begin(), options_.flags.end());
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) {
    return internal_error("cannot make a pipe: {}", std::strerror(errno));
  }
  slot.pipe = std::make_unique<NewsReader>(ends[0]);
  // The token goes by environment, since anyone on the host can read a command line.
  auto process =
      ChildProcess::start(words, {fmt::format("{}={}", kClusterTokenVariable, options_.token)}, {},
                          kThisProgram, ends[1]);
  close(ends[1]);
  LS_TRY(process);
  slot.process.emplace(std::move(*process));
  slot.complaint.clear();
  slot.retry_at.reset();
  ++slot.starts;
  return {};
}

bool LocalWorkers::all_exited() {
  const std::lock_guard lock(mutex_);
  hear_news();
  return std::ranges::all_of(slots_, [](Slot& s) { return !s.process || s.process->poll(); });
}

}  // namespace lockstep
