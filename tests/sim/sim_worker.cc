#include "tests/sim/sim_worker.h"

#include <algorithm>
#include <utility>

namespace lockstep::sim {
namespace {

using namespace std::chrono_literals;

Hello introduce(Stage& stage, Site& site, int pid) {
  const bool other_build = std::exchange(site.other_build, false);
  if (other_build) stage.count(name_of(Fault::kOtherBuild));
  const Scenario& scenario = stage.scenario;
  const auto on_host = std::ranges::count(scenario.workers, site.hardware.host, &Hardware::host);
  return {.build = other_build ? "another build" : scenario.cluster.build,
          .host = site.hardware.host,
          .pid = pid,
          .device = {.name = "a fake device",
                     .family = kFamilies[site.hardware.family],
                     .memory_bytes = int64_t{64} << 30,
                     .id = "cpu"},
          .host_workers = scenario.hosts_announce ? static_cast<int>(on_host) : 1};
}

}  // namespace

SimWorker::SimWorker(Stage& stage, Fabric& fabric, Site& site, int pid, Hooks hooks)
    : stage_(stage),
      site_(site),
      hooks_(std::move(hooks)),
      process_(std::make_shared<Process>(stage.timeline, [this] { act(); })),
      member_(introduce(stage, site, pid)),
      engine_(stage, fabric, site, *process_, member_, [this] { exit(); }) {
  process_->after(0ms, [this] { connect(); });
  process_->after(kHeartbeatInterval, [this] { tick(); });
}

void SimWorker::exit() {
  if (!process_->alive()) return;
  if (stream_) {
    // What a process had written may or may not get out.
    stage_.timeline.chance(50) ? stream_->up->snap() : stream_->up->send(std::nullopt);
  }
  engine_.drop_rank();
  process_->kill();
  hooks_.on_exit();
}

void SimWorker::drain() {
  process_->run([this] { member_.leave(stage_.scenario.drain_delay); });
}

bool SimWorker::reset_stream() {
  if (!stream_) return false;
  stream_->up->snap();
  stream_->down->snap();
  return true;
}

void SimWorker::connect() {
  Timeline& timeline = stage_.timeline;
  stream_ = {std::make_shared<Pipe<WorkerMessage>>(timeline, site_.up),
             std::make_shared<Pipe<CoordinatorMessage>>(timeline, site_.down)};
  stream_->down->listen(process_, [this](auto message) { hear(std::move(message)); });
  timeline.at(stream_->up->next_arrival(), std::bind_front(hooks_.accept, *stream_));
  member_.connect(timeline.now());
}

void SimWorker::hear(std::optional<CoordinatorMessage> message) {
  if (message) return member_.receive(std::move(*message), stage_.timeline.now());
  member_.disconnect();
  hang_up();
}

void SimWorker::hang_up() {
  if (!stream_) return;
  stream_->down->let_go();
  stream_->up->send(std::nullopt);
  stream_.reset();
  process_->after(stage_.timeline.between(50ms, 1s), [this] { connect(); });
}

void SimWorker::tick() {
  process_->after(kHeartbeatInterval, [this] { tick(); });
  const Time now = stage_.timeline.now();
  member_.tick(now, stage_.scenario.bug == Bug::kHangIsHidden ? now.count() : engine_.progress());
  engine_.poll();
}

void SimWorker::act() {
  MemberActions actions = member_.take_actions();
  require(stream_ || actions.sends.empty(), "a member sends only while it has a stream");
  for (WorkerMessage& message : actions.sends) stream_->up->send(std::move(message));
  for (EngineAction& action : actions.engine) engine_.perform(std::move(action));
  if (actions.hang_up) hang_up();
  if (member_.outcome() && !stream_) exit();
}

}  // namespace lockstep::sim
