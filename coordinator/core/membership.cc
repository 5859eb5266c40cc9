#include "coordinator/core/membership.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/byte_size.h"

namespace lockstep {
namespace {

using Kind = Notice::Kind;

void add_totals(const Replica& replica, EngineStats& sum) {
  for (const auto total : {&EngineStats::steps, &EngineStats::preemptions,
                           &EngineStats::prefix_queried_tokens, &EngineStats::prefix_hit_tokens}) {
    sum.*total += replica.stats.*total - replica.stats_at_start.*total;
  }
}

}  // namespace

Membership::Membership(const ClusterOptions& options, Commands& commands)
    : options_(options), commands_(commands) {}

WorkerId Membership::connect(Instant now) {
  workers_[++last_worker_].last_heard = now;
  return last_worker_;
}

void Membership::disconnect(WorkerId id) {
  if (workers_.contains(id)) remove(id, Kind::kLost, "was lost: its stream broke");
}

bool Membership::heard_from(WorkerId id, Instant now) {
  const auto found = workers_.find(id);
  if (found == workers_.end() || found->second.state == State::kDismissed) return false;
  found->second.last_heard = now;
  return true;
}

void Membership::drop_silent(Instant now) {
  // After a pause of the coordinator itself, the heartbeats of that time are still unread.
  const bool paused = last_check_ && now - *last_check_ > options_.heartbeat_timeout / 2;
  last_check_ = now;
  std::vector<WorkerId> silent;
  for (auto& [id, worker] : workers_) {
    if (paused) worker.last_heard = now;
    if (now - worker.last_heard > options_.heartbeat_timeout) silent.push_back(id);
  }
  const double seconds = std::chrono::duration<double>(options_.heartbeat_timeout).count();
  for (const WorkerId id : silent) {
    commands_.disconnects.push_back(id);
    remove(id, Kind::kSilent, fmt::format("was dropped: it sent no heartbeat for {} s", seconds));
  }
}

void Membership::on_hello(WorkerId id, Hello hello) {
  Worker& worker = workers_.at(id);
  if (worker.state != State::kConnected) return;
  worker.hello = std::move(hello);
  if (worker.hello.build != options_.build) {
    const Error error{ErrorCode::kInvalid,
                      fmt::format("the worker's build is {} and the coordinator's is {}; both must "
                                  "run the same binary",
                                  worker.hello.build, options_.build)};
    notify(Kind::kRefused, id, "was refused: " + error.message);
    return dismiss(id, error);
  }
  worker.state = State::kJoined;
  commands_.sends.emplace_back(id, Welcome{});
  const DeviceInfo& device = worker.hello.device;
  notify(Kind::kJoined, id,
         fmt::format("joined with {} ({}, {})", device.name, device.family,
                     ByteSize{device.memory_bytes}));
}

void Membership::on_loaded(WorkerId id, const Loaded& loaded) {
  Replica* const replica = replica_led_by(id, loaded.epoch);
  if (!replica || replica->loaded()) return;
  replica->info = loaded.info;
  replica->stats = replica->stats_at_start = loaded.stats;
  last_family_ = replica->family;
  last_max_model_len_ = loaded.info.max_model_len;
  notify(Kind::kReady, id,
         fmt::format("serves replica {}: {} of weights, {} of cache, a context of "
                     "{} tokens",
                     replica->index, ByteSize{loaded.info.weight_bytes},
                     ByteSize{loaded.info.cache_bytes}, loaded.info.max_model_len));
}

void Membership::on_failed(WorkerId id, const Error& error) {
  const auto replica = replicas_.find(workers_.at(id).epoch);
  if (replica != replicas_.end() && !replica->second.loaded()) {
    notify(Kind::kLoadFailed, id, "could not load the model: " + error.message);
  } else {
    notify(Kind::kLost, id, "failed: " + error.message);
  }
  dismiss(id, error);
}

void Membership::on_leaving(WorkerId id) {
  const auto replica = replicas_.find(workers_.at(id).epoch);
  if (replica != replicas_.end() && replica->second.loaded()) {
    replica->second.leaving = true;
    notify(Kind::kLeaving, id, "is draining");
  } else {
    notify(Kind::kLeft, id, "left");
    dismiss(id, std::nullopt);
  }
}

bool Membership::on_stats(WorkerId id, Epoch epoch, const EngineStats& stats) {
  Replica* const replica = replica_led_by(id, epoch);
  if (!replica || !replica->loaded()) return false;
  replica->stats = stats;
  return true;
}

void Membership::form_replicas() {
  if (!model_) return;
  const auto staying = std::ranges::count_if(replicas_, [](auto& r) { return !r.second.leaving; });
  for (auto count = staying; count < options_.replicas; ++count) {
    const LoadOrder order{*model_, options_.engine, Shard{}};
    const std::optional<WorkerId> spare = best_spare(order);
    if (!spare) return;
    Worker& worker = workers_.at(*spare);
    const int index = free_index();
    worker.epoch = ++last_epoch_;
    replicas_[worker.epoch] = {index, worker.epoch, {*spare}, worker.hello.device.family};
    commands_.sends.emplace_back(*spare, Assign{index, worker.epoch, order});
    notify(Kind::kAssigned, *spare,
           fmt::format("is rank 0 of replica {} (epoch {})", index, worker.epoch));
  }
}

void Membership::retire(Epoch epoch) {
  const std::vector<WorkerId> ranks = replicas_.at(epoch).ranks;
  for (const WorkerId id : ranks) {
    notify(Kind::kLeft, id, "left");
    dismiss(id, std::nullopt);
  }
}

std::vector<Epoch> Membership::take_voided() { return std::exchange(voided_, {}); }

int Membership::workers() const {
  return static_cast<int>(
      std::ranges::count_if(workers_, [](auto& w) { return w.second.state == State::kJoined; }));
}

EngineStats Membership::stats() const {
  EngineStats sum = past_totals_;
  for (const auto& [epoch, replica] : replicas_) {
    sum.running += replica.stats.running;
    sum.waiting += replica.stats.waiting;
    sum.pages_in_use += replica.stats.pages_in_use;
    sum.pages += replica.stats.pages;
    add_totals(replica, sum);
  }
  return sum;
}

Replica* Membership::replica_led_by(WorkerId id, Epoch epoch) {
  const auto found = replicas_.find(epoch);
  return found != replicas_.end() && found->second.leader() == id ? &found->second : nullptr;
}

// Prefers the family that has been serving, which alone can continue its streams, and then a
// worker that need not load. Among equals, the first to have come.
std::optional<WorkerId> Membership::best_spare(const LoadOrder& order) const {
  std::optional<WorkerId> best;
  std::pair<bool, bool> best_merit;
  for (const auto& [id, worker] : workers_) {
    if (worker.state != State::kJoined || worker.epoch != kNoEpoch) continue;
    const std::pair merit(worker.hello.device.family == last_family_, worker.hello.holds == order);
    if (!best || merit > best_merit) {
      best = id;
      best_merit = merit;
    }
  }
  return best;
}

int Membership::free_index() const {
  std::set<int> taken;
  for (const auto& [epoch, replica] : replicas_) {
    if (!replica.leaving) taken.insert(replica.index);
  }
  int index = 0;
  while (taken.contains(index)) ++index;
  return index;
}

void Membership::void_replica(Epoch epoch) {
  const auto found = replicas_.find(epoch);
  if (found == replicas_.end()) return;
  for (const WorkerId id : found->second.ranks) workers_.at(id).epoch = kNoEpoch;
  add_totals(found->second, past_totals_);
  replicas_.erase(found);
  voided_.push_back(epoch);
}

// The worker stays on the books until it hangs up, or until its silence has it disconnected.
void Membership::dismiss(WorkerId id, std::optional<Error> error) {
  Worker& worker = workers_.at(id);
  void_replica(worker.epoch);
  worker.state = State::kDismissed;
  commands_.sends.emplace_back(id, Dismiss{std::move(error)});
}

void Membership::remove(WorkerId id, Kind kind, std::string_view what) {
  const Worker& worker = workers_.at(id);
  if (worker.state == State::kJoined) notify(kind, id, what);
  void_replica(worker.epoch);
  workers_.erase(id);
}

void Membership::notify(Kind kind, WorkerId id, std::string_view what) {
  const Hello& hello = workers_.at(id).hello;
  commands_.notices.push_back(
      {kind, fmt::format("worker {} (pid {} on {}) {}", id, hello.pid, hello.host, what),
       hello.host, hello.pid});
}

}  // namespace lockstep
