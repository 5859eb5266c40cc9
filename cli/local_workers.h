#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cli/child_process.h"
#include "cli/coordinator.h"

namespace lockstep {

// The worker processes of `lockstep serve`, one for each device named. One that dies or falls
// silent as a spare or after having served is started again. One that cannot load the model is a
// failure.
class LocalWorkers final : public Supervisor {
 public:
  LocalWorkers(const std::vector<std::string>& devices, std::string token, std::string log_level);

  Status start(const HostPort& cluster) override;
  Status check() override;
  void stop() override;
  void observe(const Notice& notice) override;

 private:
  struct Slot {
    std::string device;
    std::optional<ChildProcess> process;
    bool has_served = false;
    bool is_spare = false;  // joined, and not asked to load
    int starts = 0;         // since one last served, or ended as a spare
  };

  Status spawn(Slot& slot);
  bool all_exited();

  const std::string token_;
  const std::string log_level_;
  HostPort coordinator_;

  std::mutex mutex_;
  std::vector<Slot> slots_;
  std::optional<Error> load_failure_;
};

}  // namespace lockstep
