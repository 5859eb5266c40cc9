#pragma once

#include <map>
#include <set>
#include <vector>

#include "coordinator/core/commands.h"
#include "tests/sim/scenario.h"

namespace lockstep::sim {

// What one coordinator has put where, worked out from its messages alone. It throws on a message
// that breaks a rule.
class Ledger {
 public:
  explicit Ledger(Stage& stage) : stage_(stage) {}

  void note(const Outgoing& send);
  void note(const RequestUpdate& update);
  void lose(WorkerId worker);

  // The requests that are on a replica.
  int placed() const { return placed_; }

 private:
  struct Crew {
    std::vector<WorkerId> ranks;
    std::set<RequestId> requests;
  };

  struct History {
    Epoch epoch = kNoEpoch;
    int replicas_lost = 0;
    bool alone = false;  // throughout its latest run
  };

  void note(WorkerId worker, const Assign& assign);
  void note(WorkerId worker, const Submit& submit);
  void close(RequestId id);

  Stage& stage_;
  std::map<WorkerId, Epoch> epochs_;
  std::map<Epoch, Crew> crews_;
  std::map<RequestId, History> requests_;
  int placed_ = 0;
};

}  // namespace lockstep::sim
