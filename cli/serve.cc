#include "cli/serve.h"

#include <algorithm>

#include "cli/local_workers.h"
#include "cli/shutdown_signal.h"
#include "worker/engine/open_device.h"

namespace lockstep {
namespace {

// "auto" and "cuda" stand for every visible GPU. They are counted only when there are several
// workers, since that loads the driver into the coordinator.
Result<std::vector<std::string>> expand(const std::vector<std::string>& named, int workers) {
  const std::string& first = named.front();
  if (named.size() > 1 || workers == 1 || (first != "auto" && first != "cuda")) return named;
  LS_ASSIGN(const int gpus, count_gpus());
  if (gpus == 0) return std::vector<std::string>{first == "auto" ? "cpu" : first};
  std::vector<std::string> devices;
  for (int i = 0; i < std::min(gpus, workers); ++i) devices.push_back(fmt::format("cuda:{}", i));
  return devices;
}

// Devices listed beyond the number of workers become spares.
Result<std::vector<LocalWorker>> plan_workers(const ServeOptions& options) {
  const ClusterOptions& cluster = options.coordinator.cluster;
  const int ranks = cluster.replicas * cluster.parallelism.ranks();
  LS_ASSIGN(const auto devices, expand(options.devices, ranks + options.spares));
  std::vector<LocalWorker> workers(std::max<size_t>(ranks + options.spares, devices.size()));
  for (size_t i = 0; i < workers.size(); ++i) workers[i].device = devices[i % devices.size()];
  for (LocalWorker& worker : workers) {
    worker.sharers =
        static_cast<int>(std::ranges::count(workers, worker.device, &LocalWorker::device));
    // A spare does not compute.
    const int busy = std::min(worker.sharers, ranks);
    worker.threads =
        options.threads > 0 || busy == 1 ? options.threads : std::max(1, count_processors() / busy);
  }
  return workers;
}

}  // namespace

Status run_serve(const ServeOptions& options) {
  block_shutdown_signals();  // before the GPU driver starts threads
  LS_ASSIGN(const auto planned, plan_workers(options));
  LocalWorkers workers(planned, options.coordinator.cluster.parallelism.ranks(),
                       options.coordinator.cluster_token, options.log_level);
  return run_coordinator(options.coordinator, workers);
}

}  // namespace lockstep
