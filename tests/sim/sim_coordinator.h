#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "coordinator/core/cluster.h"
#include "tests/sim/clients.h"
#include "tests/sim/ledger.h"
#include "tests/sim/network.h"

namespace lockstep::sim {

// One coordinator process: the production Cluster, whose invariants are checked after every event.
class SimCoordinator {
 public:
  // The references must outlive this. `on_exit` must not destroy it at once.
  SimCoordinator(Stage& stage, Clients& clients, std::function<void()> on_exit);
  SimCoordinator(const SimCoordinator&) = delete;
  ~SimCoordinator() { process_->kill(); }

  void accept(const Stream& stream);
  void submit(bool poison);
  void cancel();
  void drain();
  void exit();

  Process& process() { return *process_; }
  const Cluster& cluster() const { return cluster_; }
  int64_t expert_tokens() const;

 private:
  void hear(WorkerId worker, std::optional<WorkerMessage> message);
  void hang_up(WorkerId worker);
  void tick();
  void act();
  void deliver(const RequestUpdate& update);
  void send(Outgoing outgoing);
  void check() const;
  void check_experts();

  Stage& stage_;
  Clients& clients_;
  const std::function<void()> on_exit_;
  const std::shared_ptr<Process> process_;
  Cluster cluster_;
  Ledger ledger_;
  std::map<WorkerId, Stream> streams_;
  std::set<WorkerId> gone_;  // the cluster was told that their streams ended
  std::map<std::pair<int, int>, Time> last_offered_;  // by family and context
  std::vector<LayerTotals> expert_totals_;            // at the last check
  bool draining_ = false;
};

}  // namespace lockstep::sim
