#include "coordinator/core/replica_loads.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

bool meets(const ReplicaLoads::Kind& kind, const Needs& needs) {
  return kind.context >= needs.context && (!needs.family || *needs.family == kind.family);
}

}  // namespace

template <class Change>
void ReplicaLoads::change(Epoch epoch, Change apply) {
  Load& load = loads_.at(epoch);
  unlink(load);
  apply(load);
  link(load);
}

bool ReplicaLoads::update(const Replica& replica) {
  const auto [found, is_new] = loads_.try_emplace(replica.epoch);
  if (is_new) {
    found->second = {replica.epoch, {replica.leaving, replica.family, replica.info->max_model_len}};
    link(found->second);
    return true;
  }
  if (found->second.kind.leaving == replica.leaving) return false;
  change(replica.epoch, [&](Load& load) { load.kind.leaving = replica.leaving; });
  return true;
}

std::optional<ReplicaLoads::Load> ReplicaLoads::erase(Epoch epoch) {
  const auto node = loads_.extract(epoch);
  if (!node) return std::nullopt;
  unlink(node.mapped());
  return std::move(node.mapped());
}

void ReplicaLoads::add(Epoch epoch, RequestId id) {
  change(epoch, [&](Load& load) {
    load.requests.push_back(id);
    load.turn = ++turns_;
  });
}

void ReplicaLoads::remove(Epoch epoch, RequestId id) {
  change(epoch, [&](Load& load) { std::erase(load.requests, id); });
}

void ReplicaLoads::reserve(Epoch epoch, std::optional<RequestId> id) {
  change(epoch, [&](Load& load) { load.reserved_for = id; });
}

const ReplicaLoads::Load* ReplicaLoads::find(Epoch epoch) const {
  const auto found = loads_.find(epoch);
  return found == loads_.end() ? nullptr : &found->second;
}

bool ReplicaLoads::can_meet(const Needs& needs) const {
  return std::ranges::any_of(groups_, [&](const auto& group) { return meets(group.first, needs); });
}

const ReplicaLoads::Load* ReplicaLoads::least(const Needs& needs) const {
  return least_of(needs, false);
}

const ReplicaLoads::Load* ReplicaLoads::least_to_reserve(const Needs& needs) const {
  return least_of(needs, true);
}

bool ReplicaLoads::can_replace(const Load& other, const Load& least, const Needs& needs) {
  return !other.reserved_for && other.kind.leaving == least.kind.leaving &&
         meets(other.kind, needs);
}

bool ReplicaLoads::any_below(int requests) const {
  return std::ranges::any_of(groups_, [&](const auto& group) {
    const std::set<Position>& unreserved = group.second.unreserved;
    return !unreserved.empty() && std::get<0>(*unreserved.begin()) < requests;
  });
}

int ReplicaLoads::shortest_context() const {
  int shortest = 0;
  for (const auto& [kind, group] : groups_) {
    if (!kind.leaving && (shortest == 0 || kind.context < shortest)) shortest = kind.context;
  }
  return shortest;
}

const ReplicaLoads::Load* ReplicaLoads::least_of(const Needs& needs, bool to_reserve) const {
  const Position* best = nullptr;
  bool one_stays = false;
  for (const auto& [kind, group] : groups_) {
    if (kind.leaving && one_stays) break;
    if (!meets(kind, needs)) continue;
    one_stays = !kind.leaving;
    const auto unreserved = std::ssize(group.unreserved);
    if (unreserved == 0) continue;
    if (to_reserve && group.reserved > 0 && unreserved - 1 < group.reserved + 1) continue;
    if (!best || *group.unreserved.begin() < *best) best = &*group.unreserved.begin();
  }
  return best ? find(std::get<2>(*best)) : nullptr;
}

void ReplicaLoads::link(const Load& load) {
  Group& group = groups_[load.kind];
  if (load.reserved_for) {
    ++group.reserved;
  } else {
    group.unreserved.emplace(load.size(), load.turn, load.epoch);
  }
}

void ReplicaLoads::unlink(const Load& load) {
  const auto found = groups_.find(load.kind);
  Group& group = found->second;
  if (load.reserved_for) {
    --group.reserved;
  } else {
    group.unreserved.erase({load.size(), load.turn, load.epoch});
  }
  if (group.reserved == 0 && group.unreserved.empty()) groups_.erase(found);
}

}  // namespace lockstep
