#include "coordinator/core/rank_order.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/engine_sizes.h"

namespace lockstep {
namespace {

using Place = std::optional<Seat>;

bool on_one_host(std::span<const Seat> seats) {
  return std::ranges::count(seats, seats.front().host, &Seat::host) == std::ssize(seats);
}

// Fills all of a clique's gaps from `others`, if the whole of it is then on `host`.
bool complete_on(size_t host, std::span<Place> clique, std::vector<Seat>& others) {
  const auto elsewhere = [&](const Place& place) { return place && place->host != host; };
  const auto local = std::ranges::equal_range(others, host, {}, &Seat::host);
  const auto gaps = std::ranges::count(clique, false, &Place::has_value);
  if (std::ranges::any_of(clique, elsewhere) || std::ssize(local) < gaps) return false;
  for (auto next = local.begin(); Place & place : clique) {
    if (!place) place = *next++;
  }
  others.erase(local.begin(), local.begin() + gaps);
  return true;
}

// Cliques that have begun come first, since only one host can complete each.
void complete_cliques(std::span<Place> places, size_t size, std::vector<Seat>& others) {
  std::vector<std::span<Place>> empty;
  for (size_t first = 0; first < places.size(); first += size) {
    const std::span<Place> clique = places.subspan(first, size);
    const auto holder = std::ranges::find_if(clique, &Place::has_value);
    if (holder == clique.end()) {
      empty.push_back(clique);
    } else {
      complete_on((*holder)->host, clique, others);
    }
  }
  size_t next = 0;
  for (const std::span<Place> clique : empty) {
    while (next < others.size() && !complete_on(others[next].host, clique, others)) ++next;
  }
}

// `keeps` says of each rank whether it is left to a worker that holds it. `seats` are by host.
std::vector<Seat> arrange(std::span<const Seat> seats, int clique, const std::vector<bool>& keeps) {
  std::vector<Place> places(seats.size());
  std::vector<Seat> others;
  for (const Seat& seat : seats) {
    if (seat.holds && keeps[seat.holds->rank] && !places[seat.holds->rank]) {
      places[seat.holds->rank] = seat;
    } else {
      others.push_back(seat);
    }
  }
  if (clique > 1) complete_cliques(places, clique, others);
  std::vector<Seat> ranks;
  for (auto next = others.begin(); const Place& place : places) {
    ranks.push_back(place ? *place : *next++);
  }
  return ranks;
}

int fewest_split_cliques(std::span<const Seat> seats, int clique) {
  std::map<size_t, int> counts;
  for (const Seat& seat : seats) ++counts[seat.host];
  int left_over = 0;
  for (const auto& [host, count] : counts) left_over += count % clique;
  return left_over / clique;
}

}  // namespace

int clique_size(Parallelism parallelism) {
  return parallelism.expert == 1 ? 1 : inner_ranks(parallelism);
}

std::vector<Seat> in_rank_order(std::vector<Seat> seats, int clique) {
  std::ranges::stable_sort(seats, {}, &Seat::host);
  std::vector<bool> keeps(seats.size(), true);
  std::vector<Seat> ranks = arrange(seats, clique, keeps);
  if (clique == 1 || count_split_cliques(ranks, clique) == fewest_split_cliques(seats, clique)) {
    return ranks;
  }
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    keeps[rank] = on_one_host(std::span(ranks).subspan(rank - rank % clique, clique));
  }
  return arrange(seats, clique, keeps);
}

int count_split_cliques(std::span<const Seat> ranks, int clique) {
  int split = 0;
  for (size_t first = 0; first < ranks.size(); first += clique) {
    split += !on_one_host(ranks.subspan(first, clique));
  }
  return split;
}

}  // namespace lockstep
