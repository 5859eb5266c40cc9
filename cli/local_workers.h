#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cli/child_process.h"
#include "cli/deal_workers.h"
#include "cli/supervisor.h"
#include "cli/worker_pipe.h"

namespace lockstep {

// The worker processes of `lockstep serve` and of `lockstep worker --count`. Once a replica has
// served, one that dies, falls silent or hangs is started again. Until then any of those is a
// failure, as is a replica that cannot form.
class LocalWorkers final : public Supervisor {
 public:
  struct Options {
    int ranks = 1;  // with fewer workers left, it fails
    std::string token;
    std::vector<std::string> flags;  // of every worker
    // Otherwise the coordinator is elsewhere, and the workers' own news tells how they fare.
    bool observes_notices = true;
  };

  LocalWorkers(const std::vector<LocalWorker>& workers, Options options);

  bool starts_workers() const override { return true; }
  Status start(const HostPort& cluster) override;
  Status check(const ClusterView& view) override;
  void stop() override;
  void observe(const Notice& notice) override;
  std::string metrics_text() override;

  // In place of check() and stop(), where the coordinator is elsewhere. drain() has no deadline,
  // and fails unless all that were running exit with 0.
  Status tend();
  Status drain();

  // That of a worker which is not ready, if there is one. Any thread may call it.
  WorkerPhase phase();

 private:
  using Clock = std::chrono::steady_clock;

  struct Slot {
    LocalWorker worker;
    std::optional<ChildProcess> process;
    std::unique_ptr<NewsReader> pipe;
    WorkerNews news;
    std::optional<Clock::duration> silence;  // since its latest news
    bool is_spare = false;                   // joined, and not asked to load
    int starts = 0;                          // since one last served, or ended as a spare
    std::string complaint;  // why the coordinator dismissed this process, if it could not load
    std::optional<Clock::time_point> retry_at;  // set while it has no worker

    std::string name() const;
  };

  void observe_forming(const Notice& notice);
  void hear_news();
  void judge_by_news(Slot& slot);
  Status replace(Slot& slot, const ChildProcess::Exit& exit);
  Status spawn(Slot& slot);
  bool all_exited();

  const Options options_;
  HostPort coordinator_;

  std::mutex mutex_;
  std::vector<Slot> slots_;
  Clock::time_point last_hearing_;
  bool has_served_ = false;
  int failed_formings_ = 0;
  std::optional<Error> failure_;
};

}  // namespace lockstep
