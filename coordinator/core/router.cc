#include "coordinator/core/router.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace lockstep {

Router::Router(const ClusterOptions& options, const Replicas& replicas, Commands& commands)
    : options_(options), replicas_(replicas), commands_(commands) {}

Result<RequestId> Router::admit(Request request) {
  if (queued() >= options_.max_queued) {
    return exhausted("the queue is full: {} requests are waiting; try again later", queued());
  }
  const RequestId id = request.id = ++last_id_;
  requests_.emplace(id, Entry{RequestRecord(std::move(request))});
  queue_.insert(id);
  return id;
}

void Router::cancel(RequestId id) {
  const auto found = requests_.find(id);
  if (found == requests_.end()) return;
  if (const Epoch epoch = found->second.epoch; epoch != kNoEpoch) {
    commands_.sends.emplace_back(replicas_.at(epoch).leader(), Cancel{epoch, id});
  }
  forget(id);
}

void Router::relay(Epoch epoch, RequestUpdate update) {
  const auto found = requests_.find(update.id);
  if (found == requests_.end() || found->second.epoch != epoch) return;
  found->second.record.absorb(update);
  if (update.last()) {
    forget(update.id);
  } else if (update.prompt.empty() && update.output.empty()) {
    return;
  }
  commands_.updates.push_back(std::move(update));
}

void Router::recall(Epoch epoch) {
  const auto orphans = placed_.extract(epoch);
  if (!orphans) return;
  int replayed = 0;
  for (const RequestId id : orphans.mapped()) {
    Entry& entry = requests_.at(id);
    entry.epoch = kNoEpoch;
    if (++entry.deaths >= kMaxDeaths) {
      fail(id, internal_error("{} workers died while running this request", kMaxDeaths).value());
    } else {
      queue_.insert(id);
      ++replayed;
    }
  }
  if (replayed == 0) return;
  commands_.notices.push_back(
      {Notice::Kind::kReplaying,
       fmt::format("{} request(s) of epoch {} will continue on another replica", replayed, epoch)});
}

void Router::route() {
  const auto any_room = [&] {
    return std::ranges::any_of(replicas_, [&](const auto& r) { return has_room(r.second); });
  };
  for (auto next = queue_.begin(); next != queue_.end() && any_room();) {
    const RequestId id = *next++;
    Entry& entry = requests_.at(id);
    const Replica* const replica = choose(entry.record);
    if (!replica || !has_room(*replica)) continue;
    queue_.erase(id);
    placed_[replica->epoch].insert(id);
    entry.epoch = replica->epoch;
    entry.stranded_since.reset();
    commands_.sends.emplace_back(replica->leader(),
                                 Submit{replica->epoch, entry.record.start_on(*replica)});
  }
}

void Router::expire(Instant now) {
  for (auto next = queue_.begin(); next != queue_.end();) {
    const RequestId id = *next++;
    Entry& entry = requests_.at(id);
    if (choose(entry.record)) {
      entry.stranded_since.reset();
      continue;
    }
    const Instant since = entry.stranded_since.value_or(now);
    entry.stranded_since = since;
    if (now - since < options_.failover_timeout) continue;
    fail(id, unavailable("a worker was lost, and none that could continue the request came "
                         "within {} s",
                         std::chrono::duration<double>(options_.failover_timeout).count())
                 .value());
  }
}

size_t Router::load(Epoch epoch) const {
  const auto found = placed_.find(epoch);
  return found == placed_.end() ? 0 : found->second.size();
}

// A replica holds a second batch in waiting, so that no step waits for the coordinator. The rest
// stay here, for whichever replica frees up first.
bool Router::has_room(const Replica& replica) const {
  return replica.loaded() &&
         load(replica.epoch) < 2 * static_cast<size_t>(options_.engine.max_num_seqs);
}

// A leaving replica is chosen only when no other could serve the request, so that a cluster that
// is stopped as a whole still finishes what it admitted.
const Replica* Router::choose(const RequestRecord& record) const {
  const auto cost = [&](const Replica& r) { return std::pair(r.leaving, load(r.epoch)); };
  const Replica* best = nullptr;
  for (const auto& [epoch, replica] : replicas_) {
    if (!replica.loaded() || !record.suits(replica)) continue;
    if (!best || cost(replica) < cost(*best)) best = &replica;
  }
  return best;
}

void Router::fail(RequestId id, Error error) {
  commands_.updates.push_back({.id = id, .error = std::move(error)});
  forget(id);
}

void Router::forget(RequestId id) {
  const Epoch epoch = requests_.at(id).epoch;
  if (epoch == kNoEpoch) {
    queue_.erase(id);
  } else {
    placed_.at(epoch).erase(id);
  }
  requests_.erase(id);
}

}  // namespace lockstep
