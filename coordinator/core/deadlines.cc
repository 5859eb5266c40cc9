// What happens to workers and replicas as time passes.

#include <algorithm>
#include <utility>

#include "coordinator/core/membership.h"

namespace lockstep {
namespace {

using Kind = Notice::Kind;

double seconds(std::chrono::milliseconds time) {
  return std::chrono::duration<double>(time).count();
}

// "rank 1, worker 4 (pid 9 on a) and rank 2, worker 5 (pid 9 on b)"
std::string list_ranks(const Roster& roster, const std::vector<WorkerId>& ids) {
  std::string list;
  for (const WorkerId id : ids) {
    list += fmt::format("{}rank {}, {}", list.empty() ? "" : " and ", roster.at(id).role.rank,
                        roster.name(id));
  }
  return list;
}

}  // namespace

void Membership::tick(Instant now) {
  // After a pause of the coordinator itself, the heartbeats of that time are still unread.
  const auto gap = now - last_tick_.value_or(now);
  if (gap > std::min(options_.heartbeat_timeout, options_.step_timeout) / 2)
    roster_.excuse(gap, now);
  last_tick_ = now_ = now;

  check_workers();
  for (auto next = replicas().begin(); next != replicas().end();) {
    const Replica& replica = next++->second;
    replica.loaded() ? check_progress(replica) : check_forming(replica);
  }
}

int Membership::wanted_replicas() const {
  if (options_.replicas != kAutoReplicas) return options_.replicas;
  const int more = roster_.count(WorkerState::kSpare) / options_.parallelism.ranks();
  return std::max(1, table_.staying() + more);
}

void Membership::form_replicas(const std::optional<std::string>& family) {
  const int wanted = wanted_replicas() - table_.staying();
  for (auto& crew : recruiter_.recruit(wanted, family.value_or(table_.last_family()), now_)) {
    assign(std::move(crew));
  }
}

void Membership::check_workers() {
  for (auto next = roster_.all().begin(); next != roster_.all().end();) {
    const WorkerId id = next->first;
    const WorkerRecord& worker = next++->second;
    if (now_ - worker.last_heard > options_.heartbeat_timeout) {
      commands_.disconnects.push_back(id);
      remove(id, Kind::kSilent,
             fmt::format("was dropped: it sent no heartbeat for {} s",
                         seconds(options_.heartbeat_timeout)));
    } else if (worker.state == WorkerState::kReleasing &&
               now_ - worker.role.advanced > options_.step_timeout) {
      drop_hung(id, fmt::format("it did not abort within {} s (--step-timeout)",
                                seconds(options_.step_timeout)));
    }
  }
}

// A rank loads by itself, so one that is late is at fault. Ranks connect together, so none may be.
void Membership::check_forming(const Replica& replica) {
  const bool connecting = replica.connecting;
  const auto timeout = connecting ? options_.connect_timeout : options_.load_timeout;
  if (now_ - replica.phase_began <= timeout) return;
  std::vector<WorkerId> absent = replica.ranks;
  std::erase_if(absent, [&](WorkerId id) {
    const Role& role = roster_.at(id).role;
    return connecting ? role.ready.has_value() : role.loaded.has_value();
  });
  const std::string limit =
      fmt::format("{} s (--{}-timeout)", seconds(timeout), connecting ? "connect" : "load");
  break_replica(replica, Kind::kFormingTimedOut,
                fmt::format("was still {} after {}, waiting for {}", replica.phase(), limit,
                            list_ranks(roster_, absent)));
  if (connecting) return;
  for (const WorkerId id : absent) drop_hung(id, "it did not load within " + limit);
}

// The others wait for a rank that hangs, but none falls behind it. If several are level, the one
// at fault shows itself by failing to abort.
void Membership::check_progress(const Replica& replica) {
  const auto stalled = [&](WorkerId id) {
    return now_ - roster_.at(id).role.advanced > options_.step_timeout;
  };
  if (std::ranges::none_of(replica.ranks, stalled)) return;
  const auto progress = [&](WorkerId id) { return roster_.at(id).role.progress; };
  const int64_t least = progress(std::ranges::min(replica.ranks, {}, progress));
  std::vector<WorkerId> last = replica.ranks;
  std::erase_if(last, [&](WorkerId id) { return progress(id) != least; });
  const std::string what = fmt::format("stood at step {} for {} s (--step-timeout)", least,
                                       seconds(options_.step_timeout));
  if (last.size() == 1) return drop_hung(last.front(), "it " + what);
  break_replica(replica, Kind::kBroken,
                fmt::format("has hung: {} {}", list_ranks(roster_, last), what));
}

void Membership::drop_hung(WorkerId id, const std::string& why) {
  roster_.blame(Kind::kHung, id, "has hung: " + why);
  dismiss(id, Error{ErrorCode::kInternal, why});
}

}  // namespace lockstep
