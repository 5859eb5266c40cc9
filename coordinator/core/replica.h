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
  std::optional<EngineInfo> info;  // rank 0's, set once every rank is ready
  bool leaving = false;            // its place is free for another, and it ends when idle
  Instant lingers_until{};         // the end of the longest delay that a leaving rank asked for
  EngineStats stats;
  bool connecting = false;  // every rank has loaded, and was told to start
  Instant phase_began{};    // of loading, or of connecting

  WorkerId leader() const { return ranks.front(); }
  // Whether it has formed, and can take requests.
  bool loaded() const { return info.has_value(); }

  const char* phase() const {
    if (loaded()) return leaving ? "draining" : "serving";
    return connecting ? "connecting ranks" : "loading weights";
  }
};

using Replicas = std::map<Epoch, Replica>;

}  // namespace lockstep
