#pragma once

#include <chrono>
#include <string>

#include "base/cluster_message.h"
#include "base/engine.h"

namespace lockstep {

// As a count of replicas: as many as the workers allow.
inline constexpr int kAutoReplicas = 0;

struct ClusterOptions {
  std::string build;  // a worker of any other is refused
  EngineOptions engine;
  int replicas = 1;         // or kAutoReplicas
  Parallelism parallelism;  // of each replica
  int max_queued = 4096;    // admitted requests that are not yet on a replica
  // A worker that says nothing for this long is dropped.
  std::chrono::milliseconds heartbeat_timeout = std::chrono::seconds(10);
  // How long an admitted request waits while no replica could continue it.
  std::chrono::milliseconds failover_timeout = std::chrono::seconds(120);
  // A rank that begins no step for this long has hung, as has one that takes this long to abort.
  std::chrono::milliseconds step_timeout = std::chrono::seconds(300);
  // For the two phases of forming a replica. The first may include a download.
  std::chrono::milliseconds load_timeout = std::chrono::seconds(3600);
  std::chrono::milliseconds connect_timeout = std::chrono::seconds(300);

  // The sequences that one step of a replica can run.
  int batch_size() const { return engine.max_num_seqs * parallelism.attention_groups(); }
};

}  // namespace lockstep
