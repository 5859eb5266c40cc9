#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cli/child_process.h"
#include "cli/coordinator.h"

namespace lockstep {

struct LocalWorker {
  std::string device;
  int sharers = 1;  // of that device
  int threads = 0;  // as in WorkerOptions
};

// The worker processes of `lockstep serve`. Once a replica has served, one that dies, falls silent
// or hangs is started again. Until then any of those is a failure, as is a replica that cannot
// form.
class LocalWorkers final : public Supervisor {
 public:
  // `ranks` of them make a replica.
  LocalWorkers(const std::vector<LocalWorker>& workers, int ranks, std::string token,
               std::string log_level);

  bool starts_workers() const override { return true; }
  Status start(const HostPort& cluster) override;
  Status check(const ClusterView& view) override;
  void stop() override;
  void observe(const Notice& notice) override;

 private:
  struct Slot {
    LocalWorker worker;
    std::optional<ChildProcess> process;
    bool is_spare = false;  // joined, and not asked to load
    int starts = 0;         // since one last served, or ended as a spare
    std::string complaint;  // why the coordinator dismissed this process, if it could not load
    std::optional<std::chrono::steady_clock::time_point> retry_at;  // set while it has no worker
  };

  void observe_forming(const Notice& notice);
  Status replace(Slot& slot, const ChildProcess::Exit& exit);
  Status spawn(Slot& slot);
  bool all_exited();

  const int ranks_;
  const std::string token_;
  const std::string log_level_;
  HostPort coordinator_;

  std::mutex mutex_;
  std::vector<Slot> slots_;
  bool has_served_ = false;
  int failed_formings_ = 0;
  std::optional<Error> failure_;
};

}  // namespace lockstep
