#include "cli/serve.h"

#include <filesystem>

#include "cli/local_workers.h"

namespace lockstep {
namespace {

// Told by the driver's device file (WSL has its own), so that the coordinator never loads CUDA.
bool host_has_gpu() {
  std::error_code ignored;
  return std::filesystem::exists("/dev/nvidiactl", ignored) ||
         std::filesystem::exists("/dev/dxg", ignored);
}

// Devices listed beyond the number of replicas become spares.
Result<std::vector<std::string>> worker_devices(const std::vector<std::string>& named, int count) {
  if (std::ssize(named) >= count) return named;
  if (named.size() > 1) {
    return invalid("--device lists {} devices, and --data-parallel-size needs {}", named.size(),
                   count);
  }
  const bool one_gpu_each = named[0] == "cuda" || (named[0] == "auto" && host_has_gpu());
  std::vector<std::string> devices;
  for (int i = 0; i < count; ++i) {
    devices.push_back(one_gpu_each ? fmt::format("cuda:{}", i) : named[0]);
  }
  return devices;
}

}  // namespace

Status run_serve(const ServeOptions& options) {
  LS_ASSIGN(const auto devices,
            worker_devices(options.devices, options.coordinator.cluster.replicas));
  LocalWorkers workers(devices, options.coordinator.cluster_token, options.log_level);
  return run_coordinator(options.coordinator, workers);
}

}  // namespace lockstep
