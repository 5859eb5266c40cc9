#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "coordinator/core/replica.h"
#include "coordinator/core/request_record.h"

namespace lockstep {

// The requests on each loaded replica, kept so that the least loaded is found without a scan.
//
// A leaving replica is offered only when no other meets the needs, so that a cluster which is
// stopped as a whole still finishes what it admitted.
class ReplicaLoads {
 public:
  // Replicas of one kind can stand in for each other. A cluster has few kinds.
  struct Kind {
    bool leaving = false;
    std::string family;
    int context = 0;

    auto operator<=>(const Kind&) const = default;
  };

  struct Load {
    Epoch epoch = kNoEpoch;
    Kind kind;
    std::vector<RequestId> requests;        // in the order sent
    std::optional<RequestId> reserved_for;  // it takes no other request
    uint64_t turn = 0;                      // when it last took one

    int size() const { return static_cast<int>(requests.size()); }
  };

  // Adds a loaded replica, or notes that it is leaving. False if nothing is new.
  bool update(const Replica& replica);
  std::optional<Load> erase(Epoch epoch);

  void add(Epoch epoch, RequestId id);
  void remove(Epoch epoch, RequestId id);
  void reserve(Epoch epoch, std::optional<RequestId> id);

  const Load* find(Epoch epoch) const;

  // Whether any replica meets the needs, however busy.
  bool can_meet(const Needs& needs) const;

  // The unreserved replica with the fewest requests; among equals, the one passed over longest.
  const Load* least(const Needs& needs) const;

  // The same, but leaving half of each kind unreserved, unless the kind has only one.
  const Load* least_to_reserve(const Needs& needs) const;

  // Whether `other` could be offered for the needs for which least() gave `least`.
  static bool can_replace(const Load& other, const Load& least, const Needs& needs);

  bool any_below(int requests) const;

  // Of the replicas that are staying; 0 if there is none.
  int shortest_context() const;

 private:
  using Position = std::tuple<int, uint64_t, Epoch>;

  struct Group {
    std::set<Position> unreserved;
    int reserved = 0;
  };

  const Load* least_of(const Needs& needs, bool to_reserve) const;
  void link(const Load& load);
  void unlink(const Load& load);

  template <class Change>
  void change(Epoch epoch, Change apply);

  std::unordered_map<Epoch, Load> loads_;
  std::map<Kind, Group> groups_;  // none is empty; those that stay come first
  uint64_t turns_ = 0;
};

}  // namespace lockstep
