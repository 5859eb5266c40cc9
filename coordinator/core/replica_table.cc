#include "coordinator/core/replica_table.h"

#include <utility>

namespace lockstep {

Replica& ReplicaTable::add(std::vector<WorkerId> ranks, std::string family, Instant now) {
  int index = 0;
  for (auto taken = indices_.begin(); taken != indices_.end() && *taken == index; ++taken) ++index;
  indices_.insert(index);
  const Epoch epoch = ++last_epoch_;
  return replicas_[epoch] = {.index = index,
                             .epoch = epoch,
                             .ranks = std::move(ranks),
                             .family = std::move(family),
                             .phase_began = now};
}

void ReplicaTable::set_ready(Replica& replica, const EngineInfo& info) {
  replica.info = info;
  ++revision_;
  contexts_.insert(info.max_model_len);
  last_family_ = replica.family;
  last_context_ = info.max_model_len;
}

void ReplicaTable::set_leaving(Replica& replica) {
  if (replica.leaving) return;
  vacate(replica);
  replica.leaving = true;
  ++revision_;
  leaving_.insert(replica.epoch);
}

void ReplicaTable::set_stats(Replica& replica, const EngineStats& stats) {
  using S = EngineStats;
  for (const auto field : {&S::running, &S::waiting}) {
    sum_.*field += stats.*field - replica.stats.*field;
  }
  for (const auto field :
       {&S::pages_in_use, &S::pages, &S::steps, &S::preemptions, &S::prefix_queried_tokens,
        &S::prefix_hit_tokens, &S::draft_runs, &S::drafted_tokens, &S::accepted_drafts}) {
    sum_.*field += stats.*field - replica.stats.*field;
  }
  replica.stats = stats;
}

void ReplicaTable::erase(Epoch epoch) {
  Replica& replica = replicas_.at(epoch);
  EngineStats totals = replica.stats;
  totals.running = totals.waiting = 0;
  totals.pages_in_use = totals.pages = 0;
  set_stats(replica, totals);
  if (!replica.leaving) vacate(replica);
  leaving_.erase(epoch);
  replicas_.erase(epoch);
  ++revision_;
}

Replica* ReplicaTable::find(Epoch epoch) {
  const auto found = replicas_.find(epoch);
  return found == replicas_.end() ? nullptr : &found->second;
}

void ReplicaTable::describe(ClusterView& view) const {
  view.max_model_len = contexts_.empty() ? last_context_ : *contexts_.begin();
  view.device_family = last_family_;
  view.ready_replicas = serving();
  view.forming_replicas = staying() - serving();
  view.draining_replicas = static_cast<int>(leaving_.size());
  view.engine = sum_;
}

void ReplicaTable::vacate(const Replica& replica) {
  indices_.erase(replica.index);
  if (replica.loaded()) contexts_.erase(contexts_.find(replica.info->max_model_len));
}

}  // namespace lockstep
