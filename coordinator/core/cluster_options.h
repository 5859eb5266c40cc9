#pragma once

#include <chrono>
#include <string>

#include "base/engine.h"

namespace lockstep {

// Time since any fixed moment. The core has no clock: its caller says what time it is.
using Instant = std::chrono::milliseconds;

struct ClusterOptions {
  std::string build;  // a worker of any other is refused
  EngineOptions engine;
  int replicas = 1;
  int max_queued = 4096;  // admitted requests that are not yet on a replica
  // A worker that says nothing for this long is dropped.
  std::chrono::milliseconds heartbeat_timeout = std::chrono::seconds(10);
  // How long an admitted request waits while no replica could continue it.
  std::chrono::milliseconds failover_timeout = std::chrono::seconds(120);
};

}  // namespace lockstep
