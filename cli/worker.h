#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "base/error.h"
#include "system/host_port.h"
#include "system/tls_files.h"

namespace lockstep {

inline constexpr char kClusterTokenVariable[] = "LOCKSTEP_CLUSTER_TOKEN";

struct WorkerOptions {
  HostPort coordinator{"127.0.0.1", 8002};
  HostPort port{"127.0.0.1", 0};  // for probes and metrics
  std::string device = "auto";
  int threads = 0;  // of a CPU worker; 0 takes every processor
  int device_sharers = 1;
  int host_workers = 1;  // as in Hello
  std::string cluster_name;
  std::string cluster_token;
  TlsFiles tls;  // paths
  std::chrono::milliseconds drain_delay{};
  int count = 0;                       // of child processes; 0: this process is the worker
  std::vector<std::string> log_flags;  // handed on to them
  bool is_child = false;               // it has a pipe to its parent, and no port
};

// Serves the coordinator with one device, until a signal or a failure.
Status run_worker(const WorkerOptions& options);

// The same with `count` child processes.
Status run_worker_group(const WorkerOptions& options);

}  // namespace lockstep
