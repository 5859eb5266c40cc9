#include "coordinator/core/worker_pool.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <tuple>
#include <utility>

namespace lockstep {
namespace {

void sort_largest_first(std::vector<Seat>& seats) {
  std::ranges::sort(seats, {}, [](const Seat& s) { return std::pair(-s.usable, s.candidate); });
}

void keep_better(std::optional<Proposal>& best, const std::optional<Proposal>& other) {
  if (other && (!best || other->cost < best->cost)) best = other;
}

}  // namespace

WorkerPool::WorkerPool(Rules rules, ShardSizer& sizer, std::span<const Seat> seats,
                       std::vector<int> device_loads)
    : rules_(rules), sizer_(&sizer), device_loads_(std::move(device_loads)) {
  for (const Seat& seat : seats) {
    if (seat.host >= hosts_.size()) hosts_.resize(seat.host + 1);
    hosts_[seat.host].seats.push_back(seat);
  }
  for (Host& host : hosts_) sort_largest_first(host.seats);
}

std::optional<Proposal> WorkerPool::propose() {
  std::optional<Proposal> best;
  for (Host& host : hosts_) {
    if (std::exchange(host.changed, false)) host.alone = among(host.seats);
    keep_better(best, host.alone);
  }
  return best ? best : across_hosts();
}

void WorkerPool::take(const Proposal& proposal) {
  for (const Seat& taken : proposal.seats) {
    Host& host = hosts_[taken.host];
    std::erase_if(host.seats, [&](const Seat& seat) { return seat.candidate == taken.candidate; });
    host.changed = true;
    ++device_loads_[taken.device];
  }
}

std::vector<Seat> WorkerPool::seats() const {
  std::vector<Seat> seats;
  for (const Host& host : hosts_) seats.insert(seats.end(), host.seats.begin(), host.seats.end());
  sort_largest_first(seats);
  return seats;
}

// Tries the hosts with the most workers, and those with the most memory.
std::optional<Proposal> WorkerPool::across_hosts() {
  std::optional<Proposal> best;
  for (const bool by_memory : {false, true}) {
    std::vector<std::tuple<int64_t, int64_t, const Host*>> ranking;
    for (const Host& host : hosts_) {
      if (host.seats.empty()) continue;
      int64_t size = 0;
      for (const Seat& seat : host.seats | std::views::take(rules_.ranks)) {
        size += by_memory ? seat.usable : 1;
      }
      const auto holders = std::ranges::count_if(host.seats, [](auto& s) { return !!s.holds; });
      ranking.emplace_back(-size, -holders, &host);
    }
    std::ranges::sort(ranking);
    std::vector<const Host*> hosts;
    for (const auto& entry : ranking) hosts.push_back(std::get<const Host*>(entry));
    keep_better(best, from_first_hosts(hosts));
    if (rules_.clique > 1 && !rules_.frugal) keep_better(best, clique_by_clique(hosts, by_memory));
  }
  return best;
}

// From the shortest run of `hosts` that will do.
std::optional<Proposal> WorkerPool::from_first_hosts(std::span<const Host* const> hosts) {
  const auto from_first = [&](size_t count) {
    std::vector<Seat> seats;
    for (const Host* host : hosts.first(std::min(count, hosts.size()))) {
      seats.insert(seats.end(), host->seats.begin(), host->seats.end());
    }
    sort_largest_first(seats);
    return among(seats);
  };
  // The answer is nearly always small, so double the run before halving the interval.
  size_t enough = 2;
  for (; !from_first(enough); enough *= 2) {
    if (enough >= hosts.size()) return std::nullopt;
  }
  const auto counts = std::views::iota(enough / 2 + 1, enough);
  const auto fewest =
      std::ranges::partition_point(counts, [&](size_t n) { return !from_first(n); });
  return from_first(fewest == counts.end() ? enough : *fewest);
}

// Takes whole cliques from each host in turn, and only then the workers that are left over.
std::optional<Proposal> WorkerPool::clique_by_clique(std::span<const Host* const> hosts,
                                                     bool largest) {
  std::vector<int> counts(hosts.size());
  int missing = rules_.ranks;
  for (const int step : {rules_.clique, 1}) {
    for (size_t i = 0; i < hosts.size(); ++i) {
      const int left = static_cast<int>(hosts[i]->seats.size()) - counts[i];
      const int taken = std::min(missing, left - left % step);
      counts[i] += taken;
      missing -= taken;
    }
  }
  if (missing > 0) return std::nullopt;
  std::vector<Seat> seats;
  for (size_t i = 0; i < hosts.size(); ++i) {
    const std::span<const Seat> all = hosts[i]->seats;
    std::ranges::copy(preferred(largest ? all.first(counts[i]) : all, counts[i]),
                      std::back_inserter(seats));
  }
  return evaluate(std::move(seats));
}

// `seats` are largest first.
std::optional<Proposal> WorkerPool::among(std::span<const Seat> seats) {
  const int ranks = rules_.ranks;
  if (std::ssize(seats) < ranks) return std::nullopt;
  for (int large = 0; rules_.frugal && large < ranks; ++large) {
    std::vector<Seat> mixed(seats.begin(), seats.begin() + large);
    mixed.insert(mixed.end(), seats.end() - (ranks - large), seats.end());
    if (std::optional<Proposal> proposal = evaluate(std::move(mixed))) return proposal;
  }
  std::optional<Proposal> best = evaluate(preferred(seats, ranks));
  keep_better(best, evaluate({seats.begin(), seats.begin() + ranks}));
  return best;
}

// Picks one by one: on the idlest device, then holding a part that is still wanted, then largest.
std::vector<Seat> WorkerPool::preferred(std::span<const Seat> seats, int count) const {
  struct Option {
    Seat seat;
    int load = 0;
    bool useful = false;
  };
  std::vector<Option> options;
  for (const Seat& seat : seats)
    options.push_back({seat, device_loads_[seat.device], !!seat.holds});
  std::vector<Seat> picked;
  while (std::ssize(picked) < count) {
    const auto next = std::ranges::min_element(
        options, {}, [](const Option& option) { return std::pair(option.load, !option.useful); });
    const Seat seat = picked.emplace_back(next->seat);
    options.erase(next);
    for (Option& option : options) {
      option.load += option.seat.device == seat.device;
      if (option.useful && seat.holds) option.useful = option.seat.holds->rank != seat.holds->rank;
    }
  }
  return picked;
}

std::optional<Proposal> WorkerPool::evaluate(std::vector<Seat> seats) {
  Proposal proposal{.seats = in_rank_order(std::move(seats), rules_.clique)};
  const std::span<const Seat> ranks = proposal.seats;
  if (rules_.check_memory) {
    std::vector<int64_t> usable;
    for (const Seat& seat : ranks) usable.push_back(seat.usable);
    const auto holder = std::ranges::find_if(ranks, [](const Seat& s) { return !!s.holds; });
    const auto& shares =
        sizer_->choose(usable, holder == ranks.end() ? std::vector<int>{} : holder->holds->shares);
    if (!shares) return std::nullopt;
    proposal.shares = *shares;
  }

  Proposal::Cost& cost = proposal.cost;
  cost = {.on_cpu = !rules_.gpu,
          .split_cliques = count_split_cliques(ranks, rules_.clique),
          .uneven = !proposal.shares.empty(),
          .first_candidate = std::ranges::min(ranks, {}, &Seat::candidate).candidate};
  for (int rank = 0; const Seat& seat : ranks) {
    const auto earlier = ranks.first(rank);
    cost.hosts += std::ranges::count(earlier, seat.host, &Seat::host) == 0;
    cost.crowding += device_loads_[seat.device] +
                     static_cast<int>(std::ranges::count(earlier, seat.device, &Seat::device));
    cost.loads += !seat.holds || seat.holds->rank != rank || seat.holds->shares != proposal.shares;
    ++rank;
  }
  return proposal;
}

}  // namespace lockstep
