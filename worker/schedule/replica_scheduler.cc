#include "worker/schedule/replica_scheduler.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/check.h"
#include "worker/schedule/request_check.h"
#include "worker/schedule/sequence_progress.h"

namespace lockstep {

ReplicaScheduler::ReplicaScheduler(const std::vector<SchedulerOptions>& groups)
    : common_(groups.at(0)), groups_(groups.begin(), groups.end()) {}

Status ReplicaScheduler::check(const Request& request) const {
  return check_request(request, common_.vocab_size, common_.max_model_len);
}

Status ReplicaScheduler::submit(Request request, std::unique_ptr<TokenFilter> filter) {
  LS_ASSIGN(const int group, group_for(request));
  return groups_[group].submit(std::move(request), std::move(filter));
}

Result<int> ReplicaScheduler::group_for(const Request& request) const {
  if (groups() == 1) return 0;
  for (int group = 0; group < groups(); ++group) {
    if (groups_[group].holds(request.id)) return group;  // which refuses the id
  }
  LS_TRY(check(request));
  SequenceProgress progress(request, common_.max_model_len,
                            common_.speculation == Speculation::kMtp);
  std::vector<GroupOffer> offers;
  offers.reserve(groups_.size());
  for (const Scheduler& group : groups_) offers.push_back(group.offer(progress));
  return choose_group(offers, progress.known());
}

void ReplicaScheduler::cancel(RequestId id) {
  for (Scheduler& group : groups_) group.cancel(id);
}

// A fed token names a draw of the group's one uncommitted plan. With at most two steps uncommitted,
// that plan is in the step just before, however many steps the group has sat out.
std::optional<ReplicaStep> ReplicaScheduler::next() {
  LS_CHECK(uncommitted_.size() < 2);
  if (std::ranges::any_of(groups_, &Scheduler::awaits_commit)) return std::nullopt;
  ReplicaStep step{.plans = std::vector<StepPlan>(groups_.size())};
  PlanIds ids(groups_.size());
  bool has_work = false;
  for (int group = 0; group < groups(); ++group) {
    if (std::optional<StepPlan> plan = groups_[group].next(&step.changes)) {
      has_work = true;
      ids[group] = plan->id;
      step.plans[group] = std::move(*plan);
    }
    step.shape.add(step.plans[group]);
  }
  if (!has_work) return std::nullopt;
  uncommitted_.push_back(std::move(ids));
  return step;
}

std::vector<uint32_t> ReplicaScheduler::masks(int group) {
  LS_CHECK(!uncommitted_.empty());
  return uncommitted_.front()[group] ? groups_[group].masks() : std::vector<uint32_t>();
}

std::vector<RequestUpdate> ReplicaScheduler::commit(std::span<const StepResult> results) {
  LS_CHECK(!uncommitted_.empty() && results.size() == groups_.size());
  std::vector<RequestUpdate> updates;
  for (int group = 0; group < groups(); ++group) {
    const std::optional<uint64_t> id = uncommitted_.front()[group];
    if (!id) continue;
    std::vector<RequestUpdate> more = groups_[group].commit(*id, results[group]);
    if (updates.empty()) {
      updates = std::move(more);
    } else {
      std::ranges::move(more, std::back_inserter(updates));
    }
  }
  uncommitted_.pop_front();
  ++steps_;
  return updates;
}

EngineStats ReplicaScheduler::stats() const {
  EngineStats sum{.steps = steps_};
  for (const Scheduler& group : groups_) {
    const EngineStats stats = group.stats();
    sum.running += stats.running;
    sum.waiting += stats.waiting;
    sum.pages_in_use += stats.pages_in_use;
    sum.pages += stats.pages;
    sum.preemptions += stats.preemptions;
    sum.prefix_queried_tokens += stats.prefix_queried_tokens;
    sum.prefix_hit_tokens += stats.prefix_hit_tokens;
    sum.draft_runs += stats.draft_runs;
    sum.drafted_tokens += stats.drafted_tokens;
    sum.accepted_drafts += stats.accepted_drafts;
  }
  return sum;
}

}  // namespace lockstep
