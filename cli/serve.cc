#include "cli/serve.h"

#include <algorithm>

#include "cli/local_workers.h"
#include "cli/shutdown_signal.h"

namespace lockstep {
namespace {

// Of the workers that `serve` starts. With kAutoReplicas, others that join may add more.
Result<int> count_replicas(const ServeOptions& options) {
  const ClusterOptions& cluster = options.coordinator.cluster;
  if (cluster.replicas != kAutoReplicas) return cluster.replicas;
  LS_ASSIGN(const auto devices, expand_devices(options.devices));
  return std::max(1, static_cast<int>(devices.size()) / cluster.parallelism.ranks());
}

}  // namespace

Status run_serve(const ServeOptions& options) {
  block_shutdown_signals();  // before the GPU driver starts threads
  const CoordinatorOptions& coordinator = options.coordinator;
  const int ranks = coordinator.cluster.parallelism.ranks();
  LS_ASSIGN(const int replicas, count_replicas(options));
  LS_ASSIGN(const auto dealt, deal_workers(options.devices, replicas * ranks + options.spares,
                                           replicas * ranks, options.threads));
  std::vector<std::string> flags = options.log_flags;
  flags.push_back("--cluster-name=" + coordinator.cluster_name);
  LocalWorkers workers(dealt, {.ranks = ranks, .token = coordinator.cluster_token, .flags = flags});
  return run_coordinator(coordinator, workers);
}

}  // namespace lockstep
