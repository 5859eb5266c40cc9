#include "coordinator/core/membership.h"

#include <algorithm>
#include <utility>

#include "base/byte_size.h"

namespace lockstep {
namespace {

using Kind = Notice::Kind;

const char* state_of(const WorkerRecord& worker, const Replicas& replicas) {
  if (worker.state == WorkerState::kSpare) return "spare";
  if (worker.state == WorkerState::kReleasing) return "releasing";
  const Replica& replica = replicas.at(worker.role.epoch);
  if (replica.loaded()) return worker.leaving ? "draining" : "serving";
  if (replica.connecting) return worker.role.ready ? "ready" : "connecting";
  return worker.role.loaded ? "loaded" : "loading";
}

}  // namespace

Membership::Membership(const ClusterOptions& options, Commands& commands)
    : options_(options),
      commands_(commands),
      roster_(commands),
      recruiter_(options, roster_, commands) {}

void Membership::set_model(std::string model, ModelSpec spec) {
  expert_tally_ = ExpertTally(spec);
  recruiter_.set_model(std::move(model), std::move(spec));
}

WorkerId Membership::connect(Instant now) { return roster_.add(now_ = now); }

void Membership::disconnect(WorkerId id) {
  if (roster_.find(id)) remove(id, Kind::kLost, "was lost: its stream broke");
}

bool Membership::heard_from(WorkerId id, Instant now) {
  now_ = now;
  WorkerRecord* const worker = roster_.find(id);
  if (!worker || worker->state == WorkerState::kDismissed) return false;
  worker->last_heard = now;
  return true;
}

void Membership::on(WorkerId id, Hello hello) {
  WorkerRecord& worker = roster_.at(id);
  if (worker.state != WorkerState::kConnected) return;
  worker.hello = std::move(hello);
  if (worker.hello.build != options_.build) {
    const Error error{ErrorCode::kInvalid,
                      fmt::format("the worker's build is {} and the coordinator's is {}; both must "
                                  "run the same binary",
                                  worker.hello.build, options_.build)};
    roster_.notify(Kind::kRefused, id, "was refused: " + error.message);
    return dismiss(id, error);
  }
  worker.spare_since = now_;
  roster_.set_state(id, WorkerState::kSpare);
  recruiter_.on_join(worker.hello.rejoining, now_);
  commands_.sends.emplace_back(id, Welcome{options_.heartbeat_timeout, options_.step_timeout});
  const DeviceInfo& device = worker.hello.device;
  roster_.notify(Kind::kJoined, id,
                 fmt::format("joined with {} ({}, {})", device.name, device.family,
                             ByteSize{device.memory_bytes}));
}

void Membership::on(WorkerId id, const Heartbeat& heartbeat) {
  commands_.sends.emplace_back(id, Echo{serving()});
  Role& role = roster_.at(id).role;
  if (!replica_of(id, heartbeat.epoch) || heartbeat.progress == role.progress) return;
  role.progress = heartbeat.progress;
  role.advanced = now_;
}

// Ranks that share experts see the same tokens, so only the first of them is counted.
void Membership::on(WorkerId id, const ExpertReport& report) {
  Role& role = roster_.at(id).role;
  if (!replica_of(id, report.epoch) || role.rank % options_.parallelism.expert_sharers() != 0)
    return;
  expert_tally_.add(report.layers, role.experts, role.counted);
}

// The rank that notices is seldom the one at fault. That one is named when it fails to release.
void Membership::on(WorkerId id, const Broken& broken) {
  const Replica* const replica = replica_of(id, broken.epoch);
  if (!replica) return;
  break_replica(
      *replica, replica->loaded() ? Kind::kBroken : Kind::kFormingFailed,
      fmt::format("{}; rank {} reports: {}", replica->loaded() ? "lost a link" : "could not form",
                  roster_.at(id).role.rank, broken.error.message));
}

void Membership::on(WorkerId id, const Released& released) {
  WorkerRecord& worker = roster_.at(id);
  if (worker.state != WorkerState::kReleasing || worker.role.epoch != released.epoch) return;
  worker.role = {};
  worker.spare_since = now_;
  roster_.set_state(id, WorkerState::kSpare);
  recruiter_.on_change();
}

void Membership::on(WorkerId id, const Failed& failed) {
  const Role& role = roster_.at(id).role;
  if (role.epoch != kNoEpoch && !role.served) {
    roster_.blame(Kind::kLoadFailed, id, "could not load the model: " + failed.error.message);
  } else {
    roster_.blame(Kind::kLost, id, "failed: " + failed.error.message);
  }
  dismiss(id, failed.error);
}

void Membership::on(WorkerId id, const Leaving& leaving) {
  WorkerRecord& worker = roster_.at(id);
  Replica* const replica = replica_of(id, worker.role.epoch);
  if (!replica || !replica->loaded()) {
    roster_.notify(Kind::kLeft, id, "left");
    return dismiss(id, std::nullopt);
  }
  worker.leaving = true;
  replica->lingers_until = std::max(replica->lingers_until, now_ + leaving.delay);
  table_.set_leaving(*replica);
  recruiter_.on_change();
  roster_.blame(Kind::kLeaving, id, "is draining");
}

bool Membership::on_stats(WorkerId id, Epoch epoch, const EngineStats& stats) {
  Replica* const replica = replica_of(id, epoch);
  if (!replica || replica->leader() != id) return false;
  table_.set_stats(*replica, stats);
  return true;
}

void Membership::retire(Epoch epoch) { end_replica(epoch); }

std::vector<Epoch> Membership::take_voided() { return std::exchange(voided_, {}); }

void Membership::describe(ClusterView& view) const {
  table_.describe(view);
  view.checkpoint = fingerprint_.value_or("");
  view.workers = roster_.joined();
  view.spares = roster_.count(WorkerState::kSpare);
  view.shortfall = recruiter_.shortfall();
  view.failovers = failovers_;
}

std::vector<WorkerStatus> Membership::workers() const {
  std::vector<WorkerStatus> workers;
  for (const auto& [id, worker] : roster_.all()) {
    if (!has_joined(worker)) continue;
    const Hello& hello = worker.hello;
    WorkerStatus& status = workers.emplace_back(
        WorkerStatus{id, hello.host, hello.pid, hello.device, state_of(worker, table_.all())});
    if (hello.holds) status.holds = hello.holds->part.shard();
    if (worker.state != WorkerState::kRank) continue;
    status.replica = worker.role.replica;
    status.experts = worker.role.experts;
    if (worker.role.ready) status.weight_bytes = worker.role.ready->weight_bytes;
  }
  return workers;
}

Replica* Membership::replica_of(WorkerId id, Epoch epoch) {
  return roster_.at(id).role.epoch == epoch ? table_.find(epoch) : nullptr;
}

void Membership::break_replica(const Replica& replica, Kind kind, std::string_view what) {
  commands_.notices.push_back(
      {kind, fmt::format("replica {} (epoch {}) {}", replica.index, replica.epoch, what)});
  if (!replica.loaded()) {
    recruiter_.on_forming_failed(replica.phase_began, now_);
    for (const WorkerId id : replica.ranks) ++roster_.at(id).failed_formings;
  }
  void_replica(replica.epoch);
}

void Membership::void_replica(Epoch epoch) {
  const Replica* const replica = table_.find(epoch);
  if (!replica) return;
  failovers_ += replica->loaded();
  end_replica(epoch);
}

void Membership::end_replica(Epoch epoch) {
  const std::vector<WorkerId> ranks = table_.all().at(epoch).ranks;
  table_.erase(epoch);
  voided_.push_back(epoch);
  recruiter_.on_void(now_);
  for (const WorkerId id : ranks) {
    WorkerRecord* const worker = roster_.find(id);
    if (!worker || worker->state != WorkerState::kRank) continue;
    if (worker->leaving) {
      roster_.notify(Kind::kLeft, id, "left");
      dismiss(id, std::nullopt);
    } else {
      roster_.set_state(id, WorkerState::kReleasing);
      worker->role.advanced = now_;
      commands_.sends.emplace_back(id, Release{epoch});
    }
  }
}

void Membership::dismiss(WorkerId id, std::optional<Error> error) {
  roster_.set_state(id, WorkerState::kDismissed);
  commands_.sends.emplace_back(id, Dismiss{std::move(error)});
  recruiter_.on_change();
  void_replica(roster_.at(id).role.epoch);
}

void Membership::remove(WorkerId id, Kind kind, std::string_view what) {
  const WorkerRecord& worker = roster_.at(id);
  const Epoch epoch = worker.role.epoch;
  if (has_joined(worker)) {
    roster_.blame(kind, id, what);
    recruiter_.on_change();
  }
  roster_.erase(id);
  void_replica(epoch);
}

}  // namespace lockstep
