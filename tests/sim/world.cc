#include "tests/sim/world.h"

#include <algorithm>
#include <utility>

namespace lockstep::sim {
namespace {

using namespace std::chrono_literals;

// Timeouts are 2 to 8 s, so some faults pass unnoticed and others do not.
constexpr Time kLongestFault = 6s;
constexpr Time kTimeToRecover = 5min;

}  // namespace

World::World(Scenario scenario, uint64_t seed, bool tracing)
    : stage_{std::move(scenario), Timeline(seed), tracing} {
  Timeline& timeline = stage_.timeline;
  start_coordinator();
  for (const Hardware& hardware : stage_.scenario.workers) {
    Machine& machine = machines_.emplace_back(Site{hardware});
    start_worker(machine);
    machine.worker->process().stop_for(timeline.between(0ms, 1s));
  }
  timeline.after(1s, [this] { send_requests(); });
  timeline.after(500ms, [this] { send_faults(); });
}

void World::run() {
  while (stage_.timeline.advance(stage_.scenario.storm)) continue;
  stage_.trace("the storm has passed");
  for (Machine& machine : machines_) {
    Site& site = machine.site;
    site.failing_load = site.slow_load = site.failing_link = site.other_build = false;
  }
  run_until_calm();

  const int64_t finished = stage_.tally["request finished"];
  const int64_t uncounted = stage_.tally[kExpertTokens] - coordinator_->expert_tokens();
  coordinator_->submit(false);
  run_until_calm();
  require(stage_.tally["request finished"] == finished + 1, "the recovered cluster serves");
  require(stage_.tally[kExpertTokens] - coordinator_->expert_tokens() == uncounted,
          "without faults, each token of an expert is counted once");
}

void World::start_coordinator() {
  coordinator_ = std::make_unique<SimCoordinator>(stage_, clients_, [this] {
    stage_.trace("the coordinator exits");
    stage_.timeline.after(stage_.timeline.between(100ms, 3s), [this] { start_coordinator(); });
  });
}

void World::start_worker(Machine& machine) {
  const int pid = ++last_pid_;
  const auto restart = [this, &machine, pid] {
    stage_.trace(fmt::format("pid {} exits", pid));
    const Time delay = stage_.timeline.between(100ms, 4s);
    stage_.timeline.after(delay, [this, &machine] { start_worker(machine); });
  };
  machine.pid = pid;
  machine.worker = std::make_unique<SimWorker>(
      stage_, fabric_, machine.site, pid,
      SimWorker::Hooks{[this](const Stream& stream) { coordinator_->accept(stream); }, restart});
}

void World::send_requests() {
  Timeline& timeline = stage_.timeline;
  if (timeline.now() >= stage_.scenario.storm) return;
  for (int burst = timeline.chance(3) ? 12 : 1; burst > 0; --burst) coordinator_->submit(false);
  timeline.after(timeline.between(0ms, 2 * stage_.scenario.between_requests),
                 [this] { send_requests(); });
}

void World::send_faults() {
  Timeline& timeline = stage_.timeline;
  if (timeline.now() >= stage_.scenario.storm) return;
  const Fault fault = timeline.any_of(stage_.scenario.faults);
  Machine& machine = timeline.any_of(machines_);
  if (fault >= Fault::kCoordinatorCrash) {
    stage_.trace(fmt::format("FAULT: {}", name_of(fault)));
    if (strike_coordinator(fault)) stage_.count(name_of(fault));
  } else if (machine.worker->process().alive()) {
    stage_.trace(fmt::format("FAULT: {} at pid {}", name_of(fault), machine.pid));
    if (strike(fault, machine)) stage_.count(name_of(fault));
  }
  // Faults often come together.
  const Time longest = timeline.chance(25) ? 30ms : 2 * stage_.scenario.between_faults;
  timeline.after(timeline.between(0ms, longest), [this] { send_faults(); });
}

// True if the fault took effect at once. One that is only armed is counted when it strikes.
bool World::strike(Fault fault, Machine& machine) {
  Timeline& timeline = stage_.timeline;
  Site& site = machine.site;
  SimWorker& worker = *machine.worker;
  const Time length = timeline.between(0ms, kLongestFault);
  const Time end = timeline.now() + length;
  faults_until_ = std::max(faults_until_, end);
  switch (fault) {
    case Fault::kCrash:
      worker.exit();
      return true;
    case Fault::kStop:
      worker.process().stop_for(length);
      return true;
    case Fault::kHang:
      return worker.engine().hang();
    case Fault::kDeviceFailure:
      return worker.engine().fail(ErrorCode::kInternal);
    case Fault::kLinkFailure:
      site.failing_link = timeline.chance(50);
      return worker.engine().fail(ErrorCode::kUnavailable);
    case Fault::kDelay:
      site.up.slow_until = site.down.slow_until = end;
      return true;
    case Fault::kPartition: {
      const int ways = timeline.between(1, 7);
      if (ways & 1) site.up.cut_until = end;
      if (ways & 2) site.down.cut_until = end;
      if (ways & 4) site.links_cut_until = end;
      return true;
    }
    case Fault::kStreamReset:
      return worker.reset_stream();
    case Fault::kDrain:
      worker.drain();
      return true;
    case Fault::kFailedLoad:
      site.failing_load = true;
      break;
    case Fault::kSlowLoad:
      site.slow_load = true;
      break;
    default:
      site.other_build = true;
      break;
  }
  // These show only in a process that starts.
  if (timeline.chance(50)) worker.exit();
  return false;
}

bool World::strike_coordinator(Fault fault) {
  Timeline& timeline = stage_.timeline;
  if (!coordinator_->process().alive()) return false;
  const Time length = timeline.between(0ms, kLongestFault);
  faults_until_ = std::max(faults_until_, timeline.now() + length);
  switch (fault) {
    case Fault::kCoordinatorCrash:
      coordinator_->exit();
      return true;
    case Fault::kCoordinatorStop:
      coordinator_->process().stop_for(length);
      return true;
    case Fault::kCoordinatorDrain:
      coordinator_->drain();
      return true;
    case Fault::kPoison:
      coordinator_->submit(true);
      return false;
    default:
      for (int i = timeline.between(1, 6); i > 0; --i) coordinator_->cancel();
      return false;
  }
}

// Calm must outlast the time in which a silent worker, or a silent coordinator, is given up.
void World::run_until_calm() {
  Timeline& timeline = stage_.timeline;
  const Time deadline = timeline.now() + kTimeToRecover;
  Time calm_since = std::max(timeline.now(), faults_until_);
  for (Time until = timeline.now();
       until < calm_since + stage_.scenario.cluster.heartbeat_timeout;) {
    until += 250ms;
    while (timeline.advance(until)) continue;
    if (const char* const awaited = unrest()) {
      require(until < deadline, awaited);
      calm_since = std::max(calm_since, until);
    }
  }
}

// The first thing that has yet to come true, or null.
const char* World::unrest() const {
  const ClusterOptions& options = stage_.scenario.cluster;
  const int replicas = stage_.scenario.replicas();
  const ClusterView view = coordinator_->cluster().view();
  if (clients_.live() > 0) return "every request ends";
  if (!coordinator_->process().running() || !view.ready) return "the cluster becomes ready";
  if (view.workers != std::ssize(machines_)) return "every worker joins again";
  if (view.ready_replicas != replicas || view.draining_replicas > 0) {
    return "the number of replicas is restored";
  }
  int serving = 0;
  for (const Machine& machine : machines_) {
    const SimEngine& engine = machine.worker->engine();
    if (!engine.serving()) continue;
    if (!engine.empty()) return "every page is freed";
    ++serving;
  }
  if (serving != replicas * options.parallelism.ranks())
    return "the ranks that serve are the replicas'";
  const EngineStats& stats = view.engine;
  if (stats.running || stats.waiting || stats.pages_in_use) return "the gauges fall to zero";
  return nullptr;
}

}  // namespace lockstep::sim
