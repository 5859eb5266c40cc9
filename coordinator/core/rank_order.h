#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/engine.h"

// Which of a replica's workers takes which rank. A clique is a run of ranks that exchange more with
// each other than with the rest: an attention group, or the sharers of a set of experts.

namespace lockstep {

// A free candidate, as placement sees it.
struct Seat {
  size_t candidate = 0;
  size_t host = 0;    // numbered within the family
  size_t device = 0;  // likewise
  int sharers = 1;
  int64_t usable = 0;
  const ModelPart* holds = nullptr;  // only a part of the wanted parallelism
};

// 1 if all ranks are equally close.
int clique_size(Parallelism parallelism);

// As many cliques as can be are each on one host. Within that, workers that hold a part keep its
// rank, and the others fill the gaps host by host.
std::vector<Seat> in_rank_order(std::vector<Seat> seats, int clique);

// Those that span hosts.
int count_split_cliques(std::span<const Seat> ranks, int clique);

}  // namespace lockstep
