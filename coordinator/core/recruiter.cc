#include "coordinator/core/recruiter.h"

#include <algorithm>
#include <utility>

#include "coordinator/core/memory_estimate.h"
#include "coordinator/core/placement.h"

namespace lockstep {
namespace {

// After this many, a worker's weights no longer earn it a place, since its links may be the cause.
constexpr int kSuspectFormings = 2;

// A gap follows each wait, so that workers that keep coming cannot put forming off for ever.
void begin_wait(Instant& until, Instant now) {
  if (now >= until + kGatheringTime / 4) until = now + kGatheringTime;
}

// The count of sharers only sizes a GPU's default cache, and a change of it takes a new load.
bool can_keep(LoadOrder held, const LoadOrder& wanted, const DeviceInfo& device) {
  const int sharers = wanted.options.device_sharers;
  const bool too_greedy = std::exchange(held.options.device_sharers, sharers) < sharers &&
                          is_gpu(device) && !wanted.options.kv_cache_memory_bytes;
  return held == wanted && !too_greedy;
}

}  // namespace

Recruiter::Recruiter(const ClusterOptions& options, const Roster& roster, Commands& commands)
    : options_(options), roster_(roster), commands_(commands) {}

void Recruiter::set_model(std::string model, ModelSpec spec) {
  model_ = std::move(model);
  spec_ = std::move(spec);
  stale_ = true;
}

void Recruiter::on_join(bool rejoining, Instant now) {
  stale_ = true;
  begin_wait(joins_until_, now);
  if (rejoining) begin_wait(rejoins_until_, now);
}

void Recruiter::on_void(Instant now) {
  stale_ = true;
  begin_wait(releases_until_, now);
}

void Recruiter::on_forming_failed(Instant began, Instant now) {
  // Replicas that formed side by side fail as one attempt.
  if (began < last_failure_) return;
  last_failure_ = now;
  if (++failures_ < 2) return;
  paused_until_ =
      now + std::min(kLongestBackoff, kFirstBackoff * (1 << std::min(failures_ - 2, 8)));
}

void Recruiter::on_formed() {
  failures_ = 0;
  paused_until_ = Instant::min();
}

std::vector<Recruiter::Crew> Recruiter::recruit(int wanted, const std::string& family,
                                                Instant now) {
  if (retry_at_ && now >= *retry_at_) stale_ = true;
  if (!model_ || !stale_ || now < paused_until_) return {};
  stale_ = false;
  retry_at_.reset();
  if (wanted <= 0) {
    shortfall_.clear();
    return {};
  }

  const std::vector<WorkerId> ids = ranked_workers();
  std::vector<CandidateWorker> candidates;
  for (const WorkerId id : ids) candidates.push_back(candidate(roster_.at(id)));
  std::vector<CandidateWorker> alike = candidates;
  bool narrowed = false;
  for (CandidateWorker& worker : alike) {
    if (!family.empty() && worker.device.family != family)
      narrowed |= std::exchange(worker.free, false);
  }
  Placement placement = place(spec_, options_.engine, options_.parallelism, wanted, alike);
  if (narrowed && placement.replicas.empty()) {
    placement = place(spec_, options_.engine, options_.parallelism, wanted, candidates);
  } else if (narrowed) {
    placement.shortfall.clear();
    retry_at_ = now;  // the other families may fill what is left
  }
  note_shortfall(std::move(placement.shortfall));

  std::vector<Crew> crews;
  for (const PlacedReplica& replica : placement.replicas) {
    Crew crew = crew_of(replica, ids);
    if (!worth_waiting(crew, now)) {
      crews.push_back(std::move(crew));
    } else if (!retry_at_) {
      retry_at_ = now + kGatheringTime / 8;
    }
  }
  return crews;
}

// Placement gives ties to earlier candidates.
std::vector<WorkerId> Recruiter::ranked_workers() const {
  std::vector<WorkerId> ids;
  for (const auto& [id, worker] : roster_.all()) {
    if (has_joined(worker)) ids.push_back(id);
  }
  std::ranges::stable_sort(ids, {}, [&](WorkerId id) { return roster_.at(id).failed_formings; });
  return ids;
}

CandidateWorker Recruiter::candidate(const WorkerRecord& worker) const {
  const Hello& hello = worker.hello;
  CandidateWorker candidate{.host = hello.host,
                            .device = hello.device,
                            .free = worker.state == WorkerState::kSpare,
                            .least_sharers = hello.device_sharers};
  if (holds_this_model(hello) && worker.failed_formings < kSuspectFormings) {
    candidate.holds = hello.holds->part;
  }
  return candidate;
}

bool Recruiter::holds_this_model(const Hello& hello) const {
  if (!hello.holds || hello.holds->model != *model_) return false;
  EngineOptions options = hello.holds->options;
  options.device_sharers = options_.engine.device_sharers;
  return options == options_.engine;
}

Recruiter::Crew Recruiter::crew_of(const PlacedReplica& replica,
                                   const std::vector<WorkerId>& ids) const {
  const ReplicaLayout layout = *split_replica(spec_, options_.parallelism, replica.shares);
  Crew crew;
  for (int rank = 0; const PlacedRank& placed : replica.ranks) {
    const WorkerId id = ids[placed.candidate];
    const Hello& hello = roster_.at(id).hello;
    const Range experts = spec_.experts ? layout.experts[rank].experts : Range{};
    LoadOrder order{*model_, options_.engine, {options_.parallelism, rank++, replica.shares}};
    order.options.device_sharers = placed.device_sharers;
    if (hello.holds && can_keep(*hello.holds, order, hello.device)) order = *hello.holds;
    crew.push_back({id, std::move(order), experts});
  }
  return crew;
}

bool Recruiter::worth_waiting(const Crew& crew, Instant now) const {
  bool loads = false;
  bool spans_hosts = false;
  for (const Recruit& recruit : crew) {
    const Hello& hello = roster_.at(recruit.worker).hello;
    loads |= hello.holds != recruit.order;
    spans_hosts |= hello.host != roster_.at(crew.front().worker).hello.host;
  }
  const bool releasing = now < releases_until_ && roster_.count(WorkerState::kReleasing) > 0;
  if (loads && (releasing || now < rejoins_until_)) return true;
  const auto awaits = [&](const Recruit& r) {
    return awaits_neighbours(roster_.at(r.worker), now);
  };
  return spans_hosts && (now < joins_until_ || std::ranges::any_of(crew, awaits));
}

bool Recruiter::awaits_neighbours(const WorkerRecord& worker, Instant now) const {
  const Hello& hello = worker.hello;
  if (hello.host_workers <= 1 || now >= worker.spare_since + kHostGatheringTime) return false;
  const auto is_neighbour = [&](const auto& other) {
    return has_joined(other.second) && other.second.hello.host == hello.host;
  };
  return std::ranges::count_if(roster_.all(), is_neighbour) < hello.host_workers;
}

// While workers release, the pool is short only for a moment.
void Recruiter::note_shortfall(std::string shortfall) {
  if (roster_.count(WorkerState::kReleasing) > 0 || shortfall == shortfall_) return;
  shortfall_ = std::move(shortfall);
  if (shortfall_.empty() || roster_.joined() == 0) return;
  commands_.notices.push_back({Notice::Kind::kShortfall, "waiting for workers: " + shortfall_});
}

}  // namespace lockstep
