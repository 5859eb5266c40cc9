#include "coordinator/core/placement.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "coordinator/core/worker_pool.h"

namespace lockstep {
namespace {

// The candidates of one device family.
struct Family {
  Family(const ModelSpec& spec, const EngineOptions& options, Parallelism parallelism, bool on_gpu)
      : gpu(on_gpu), sizer(spec, options, parallelism, on_gpu) {}

  bool gpu;
  ShardSizer sizer;
  std::map<std::string_view, size_t> hosts;
  std::map<std::pair<size_t, std::string_view>, size_t> devices;
  std::vector<int> device_workers;
  std::vector<int> device_loads;
  std::vector<Seat> seats;  // of all its candidates, free or not
};

using Families = std::map<std::string_view, Family>;

const ModelPart* useful_part(const CandidateWorker& candidate, Parallelism parallelism) {
  const std::optional<ModelPart>& part = candidate.holds;
  if (!part || part->parallelism != parallelism) return nullptr;
  return part->rank >= 0 && part->rank < parallelism.ranks() ? &*part : nullptr;
}

Families sort_into_families(const ModelSpec& spec, const EngineOptions& options,
                            Parallelism parallelism, std::span<const CandidateWorker> candidates) {
  Families families;
  for (size_t index = 0; const CandidateWorker& candidate : candidates) {
    const DeviceInfo& info = candidate.device;
    Family& family =
        families.try_emplace(info.family, spec, options, parallelism, is_gpu(info)).first->second;
    const size_t host = family.hosts.try_emplace(candidate.host, family.hosts.size()).first->second;
    const size_t device =
        family.devices.try_emplace({host, info.id}, family.devices.size()).first->second;
    family.device_workers.resize(family.devices.size());
    family.device_loads.resize(family.devices.size());
    ++family.device_workers[device];
    family.device_loads[device] += !candidate.free;
    family.seats.push_back({.candidate = index++,
                            .host = host,
                            .device = device,
                            .holds = useful_part(candidate, parallelism)});
  }
  for (auto& [name, family] : families) {
    for (Seat& seat : family.seats) {
      const CandidateWorker& candidate = candidates[seat.candidate];
      seat.sharers = std::max(family.device_workers[seat.device], candidate.least_sharers);
      seat.usable = usable_bytes(candidate.device, seat.sharers, options);
    }
  }
  return families;
}

bool fits_some_worker_whole(Families& families) {
  return std::ranges::any_of(families, [](auto& entry) {
    Family& family = entry.second;
    return family.sizer.choose({std::ranges::max(family.seats, {}, &Seat::usable).usable})
        .has_value();
  });
}

// `pools` are in the order of `families`.
std::string explain(const Families& families, std::span<const WorkerPool> pools, int ranks) {
  std::string counts;
  for (auto pool = pools.begin(); const auto& [name, family] : families) {
    const std::vector<Seat> seats = (pool++)->seats();
    if (std::ssize(seats) >= ranks) {
      std::vector<int64_t> usable;
      for (int rank = 0; rank < ranks; ++rank) usable.push_back(seats[rank].usable);
      return family.sizer.shortfall(usable);
    }
    if (seats.empty()) continue;
    counts += fmt::format("{}{} of {}", counts.empty() ? "" : " and ", seats.size(), name);
  }
  return fmt::format("a replica needs {} free worker{}, and has {}", ranks,
                     ranks == 1 ? "" : "s of one device family", counts.empty() ? "none" : counts);
}

// Forms the best replica of those left, until there are enough or none fits.
Placement place_greedily(Families& families, WorkerPool::Rules rules, int replicas,
                         std::span<const CandidateWorker> candidates) {
  std::vector<WorkerPool> pools;
  for (auto& [name, family] : families) {
    std::vector<Seat> seats = family.seats;
    std::erase_if(seats, [&](const Seat& seat) { return !candidates[seat.candidate].free; });
    rules.gpu = family.gpu;
    pools.emplace_back(rules, family.sizer, seats, family.device_loads);
  }

  Placement placement;
  while (std::ssize(placement.replicas) < replicas) {
    std::optional<Proposal> best;
    WorkerPool* source = nullptr;
    for (WorkerPool& pool : pools) {
      std::optional<Proposal> proposal = pool.propose();
      if (!proposal || (best && best->cost < proposal->cost)) continue;
      best = std::move(proposal);
      source = &pool;
    }
    if (!best) {
      placement.shortfall = explain(families, pools, rules.ranks);
      break;
    }
    source->take(*best);
    PlacedReplica& replica = placement.replicas.emplace_back();
    replica.shares = std::move(best->shares);
    for (const Seat& seat : best->seats) replica.ranks.push_back({seat.candidate, seat.sharers});
  }
  for (const WorkerPool& pool : pools) {
    for (const Seat& seat : pool.seats()) placement.spares.push_back(seat.candidate);
  }
  std::ranges::sort(placement.spares);
  return placement;
}

}  // namespace

Placement place(const ModelSpec& spec, const EngineOptions& options, Parallelism parallelism,
                int replicas, std::span<const CandidateWorker> candidates) {
  Families families = sort_into_families(spec, options, parallelism, candidates);
  const int ranks = parallelism.ranks();
  WorkerPool::Rules rules{.ranks = ranks};
  if (const Result<ReplicaLayout> layout = split_replica(spec, parallelism); !layout) {
    Placement placement = place_greedily(families, rules, 0, candidates);
    placement.shortfall = layout.error().message;
    return placement;
  }
  rules.clique = clique_size(parallelism);
  rules.check_memory = ranks > 1 || fits_some_worker_whole(families);
  Placement placement = place_greedily(families, rules, replicas, candidates);
  if (placement.shortfall.empty() || placement.replicas.empty() ||
      std::ssize(placement.spares) < ranks) {
    return placement;
  }
  // The first replicas may have taken all the large workers, and left small ones that cannot do
  // without them.
  rules.frugal = true;
  Placement frugal = place_greedily(families, rules, replicas, candidates);
  return frugal.replicas.size() > placement.replicas.size() ? frugal : placement;
}

}  // namespace lockstep
