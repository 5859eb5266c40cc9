#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/core/placement.h"
#include "coordinator/core/rank_order.h"
#include "coordinator/core/shard_sizer.h"

namespace lockstep {

// A replica that could be formed.
struct Proposal {
  // The lower the better, field by field.
  struct Cost {
    bool on_cpu = false;
    int split_cliques = 0;
    int hosts = 0;
    int crowding = 0;  // pairs of ranks on one device, counting those of other replicas
    bool uneven = false;
    int loads = 0;  // ranks that must read weights
    size_t first_candidate = 0;

    auto operator<=>(const Cost&) const = default;
  };

  std::vector<Seat> seats;  // in rank order
  std::vector<int> shares;
  Cost cost;
};

// The free workers of one device family.
class WorkerPool {
 public:
  struct Rules {
    int ranks = 1;
    int clique = 1;  // from clique_size()
    bool gpu = false;
    bool check_memory = true;
    bool frugal = false;  // use as few of the large workers as will do
  };

  // `device_loads` counts the ranks that each device runs already. The sizer must outlive this.
  WorkerPool(Rules rules, ShardSizer& sizer, std::span<const Seat> seats,
             std::vector<int> device_loads);

  std::optional<Proposal> propose();
  void take(const Proposal& proposal);

  // Largest first.
  std::vector<Seat> seats() const;

 private:
  struct Host {
    std::vector<Seat> seats;  // largest first
    std::optional<Proposal> alone;
    bool changed = true;  // since `alone` was worked out
  };

  std::optional<Proposal> across_hosts();
  std::optional<Proposal> from_first_hosts(std::span<const Host* const> hosts);
  std::optional<Proposal> clique_by_clique(std::span<const Host* const> hosts, bool largest);
  std::optional<Proposal> among(std::span<const Seat> seats);
  std::vector<Seat> preferred(std::span<const Seat> seats, int count) const;
  std::optional<Proposal> evaluate(std::vector<Seat> seats);

  Rules rules_;
  ShardSizer* sizer_;
  std::vector<Host> hosts_;
  std::vector<int> device_loads_;
};

}  // namespace lockstep
