#pragma once

#include <set>
#include <string>
#include <vector>

#include "coordinator/core/dispatcher.h"
#include "coordinator/core/replica.h"

namespace lockstep {

// The replicas that exist, with sums that are kept up as they change, so that no question about
// them takes a scan.
class ReplicaTable {
 public:
  Replica& add(std::vector<WorkerId> ranks, std::string family, Instant now);
  void set_ready(Replica& replica, const EngineInfo& info);
  void set_leaving(Replica& replica);
  void set_stats(Replica& replica, const EngineStats& stats);
  void erase(Epoch epoch);

  Replica* find(Epoch epoch);
  const Replicas& all() const { return replicas_; }
  const std::set<Epoch>& leaving() const { return leaving_; }
  int staying() const { return static_cast<int>(indices_.size()); }
  int serving() const { return static_cast<int>(contexts_.size()); }
  // Changes when a replica becomes ready, begins to leave, or ends.
  uint64_t revision() const { return revision_; }
  // Of the replica that became ready last, even if it is gone.
  const std::string& last_family() const { return last_family_; }

  // Fills in what concerns replicas.
  void describe(ClusterView& view) const;

 private:
  void vacate(const Replica& replica);

  Replicas replicas_;
  std::set<Epoch> leaving_;
  std::set<int> indices_;        // of those that are not leaving
  std::multiset<int> contexts_;  // of those that serve
  EngineStats sum_;              // its totals include replicas that are gone
  uint64_t revision_ = 0;
  Epoch last_epoch_ = kNoEpoch;
  std::string last_family_;
  int last_context_ = 0;
};

}  // namespace lockstep
