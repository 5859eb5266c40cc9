#pragma once

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "worker/schedule/scheduler.h"

namespace lockstep {

// A Scheduler for each attention group of a replica. A request stays in the group that it was first
// given to. Each call is as in Scheduler.
class ReplicaScheduler {
 public:
  // The groups differ only in their pages.
  explicit ReplicaScheduler(const std::vector<SchedulerOptions>& groups);

  int groups() const { return static_cast<int>(groups_.size()); }

  // Whether submit() would find the request's own fields sound.
  Status check(const Request& request) const;
  Status submit(Request request, std::unique_ptr<TokenFilter> filter = nullptr);
  void cancel(RequestId id);

  // Nothing if no group has work, or if any awaits a commit.
  std::optional<ReplicaStep> next();

  // Of one group's plan in the oldest uncommitted step. Empty if it has none.
  std::vector<uint32_t> masks(int group);

  // Retires the oldest uncommitted step, given a result for each group.
  std::vector<RequestUpdate> commit(std::span<const StepResult> results);

  // Summed over the groups, except that a step counts once.
  EngineStats stats() const;

 private:
  // Each group's own id for its plan, if it had one.
  using PlanIds = std::vector<std::optional<uint64_t>>;

  Result<int> group_for(const Request& request) const;

  SchedulerOptions common_;
  std::deque<Scheduler> groups_;
  std::deque<PlanIds> uncommitted_;
  int64_t steps_ = 0;
};

}  // namespace lockstep
