#include "cli/deal_workers.h"

#include <algorithm>

#include "worker/engine/open_device.h"

namespace lockstep {

Result<std::vector<std::string>> expand_devices(const std::vector<std::string>& named) {
  const std::string& first = named.front();
  if (named.size() > 1 || (first != "auto" && first != "cuda")) return named;
  LS_ASSIGN(const int gpus, count_gpus());
  if (gpus == 0) return std::vector<std::string>{first == "auto" ? "cpu" : first};
  std::vector<std::string> devices;
  for (int i = 0; i < gpus; ++i) devices.push_back(fmt::format("cuda:{}", i));
  return devices;
}

Result<std::vector<LocalWorker>> deal_workers(const std::vector<std::string>& named, int count,
                                              int busy, int threads) {
  std::vector<std::string> devices = named;
  if (count > 1) {
    LS_ASSIGN(devices, expand_devices(named));
  }
  std::vector<LocalWorker> workers(std::max<size_t>(count, named.size()));
  for (size_t i = 0; i < workers.size(); ++i) workers[i].device = devices[i % devices.size()];
  for (LocalWorker& worker : workers) {
    worker.sharers =
        static_cast<int>(std::ranges::count(workers, worker.device, &LocalWorker::device));
    const int rivals = std::min(worker.sharers, busy);
    worker.threads =
        threads > 0 || rivals == 1 ? threads : std::max(1, count_processors() / rivals);
  }
  return workers;
}

}  // namespace lockstep
