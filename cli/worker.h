#pragma once

#include <string>

#include "base/error.h"
#include "system/host_port.h"
#include "system/tls_files.h"

namespace lockstep {

inline constexpr char kClusterTokenVariable[] = "LOCKSTEP_CLUSTER_TOKEN";

struct WorkerOptions {
  HostPort coordinator{"127.0.0.1", 8002};
  std::string device = "auto";
  int threads = 0;  // of a CPU worker; 0 takes every processor
  int device_sharers = 1;
  std::string cluster_token;
  TlsFiles tls;  // paths
};

// Serves the coordinator with one device, until a signal or a failure.
Status run_worker(const WorkerOptions& options);

}  // namespace lockstep
