#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/cluster_message.h"
#include "coordinator/core/commands.h"

namespace lockstep {

// Workers that together hold one copy of the model. The loss of any of them voids it.
struct Replica {
  int index = 0;
  Epoch epoch = kNoEpoch;
  std::vector<WorkerId> ranks;
  std::string family;
  std::optional<EngineInfo> info;  // set once loaded
  bool leaving = false;            // its place is free for another, and it ends when idle
  EngineStats stats;
  EngineStats stats_at_start;

  WorkerId leader() const { return ranks.front(); }
  bool loaded() const { return info.has_value(); }
};

using Replicas = std::map<Epoch, Replica>;

}  // namespace lockstep
