#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/range.h"
#include "coordinator/core/dispatcher.h"
#include "coordinator/core/replica.h"

namespace lockstep {

struct WorkerStatus {
  WorkerId id = 0;
  std::string host;
  int pid = 0;
  DeviceInfo device;
  // "spare", "loading", "loaded", "connecting", "ready", "serving", "draining" or "releasing"
  std::string state;
  std::optional<Shard> holds;
  std::optional<int> replica;           // its index
  Range experts;                        // empty unless it is a rank of a mixture of experts
  std::optional<int64_t> weight_bytes;  // once its rank is ready
};

struct ReplicaStatus {
  Replica replica;
  int requests = 0;
};

// The whole cluster, for an operator. Unlike a view, it takes time in proportion to its size.
struct ClusterStatus {
  ClusterView view;
  std::string model;
  int wanted_replicas = 0;
  Parallelism parallelism;
  std::vector<ReplicaStatus> replicas;
  std::vector<WorkerStatus> workers;
};

}  // namespace lockstep
