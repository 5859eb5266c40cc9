#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/core/cluster_options.h"
#include "coordinator/core/cluster_status.h"
#include "coordinator/core/expert_tally.h"
#include "coordinator/core/recruiter.h"
#include "coordinator/core/replica_table.h"
#include "coordinator/core/roster.h"

namespace lockstep {

// Which workers are alive, and which replicas they form. A message costs time in proportion to one
// replica; only tick() looks at the whole cluster.
class Membership {
 public:
  // Both must outlive this.
  Membership(const ClusterOptions& options, Commands& commands);

  void set_model(std::string model, ModelSpec spec);
  const std::optional<std::string>& model() const { return recruiter_.model(); }

  WorkerId connect(Instant now);
  void disconnect(WorkerId id);

  // Notes a sign of life. False if the worker is gone or dismissed, and its message is to be
  // dropped.
  bool heard_from(WorkerId id, Instant now);

  // Each takes a worker that heard_from() accepted.
  void on(WorkerId id, Hello hello);
  void on(WorkerId id, const Heartbeat& heartbeat);
  void on(WorkerId id, Loaded loaded);
  void on(WorkerId id, const Ready& ready);
  void on(WorkerId id, const ExpertReport& report);
  void on(WorkerId id, const Broken& broken);
  void on(WorkerId id, const Released& released);
  void on(WorkerId id, const Failed& failed);
  void on(WorkerId id, const Leaving& leaving);

  // Records a leader's figures. False if the worker does not lead a replica of that epoch.
  bool on_stats(WorkerId id, Epoch epoch, const EngineStats& stats);

  // Checks the deadlines.
  void tick(Instant now);

  // Assigns spares until there are as many replicas as were asked for. Those of `family` come
  // first, or else those of the replica that became ready last.
  void form_replicas(const std::optional<std::string>& family);

  // What was asked for. With kAutoReplicas, those that stay and that the spares could add, or one.
  int wanted_replicas() const;

  // Whether a leaving replica must still take new requests, as the last resort of clients who have
  // yet to learn that none serves.
  bool lingers(Epoch epoch) const {
    return !serving() && now_ < replicas().at(epoch).lingers_until;
  }

  // Ends a leaving replica that has become idle.
  void retire(Epoch epoch);

  // The replicas that ended since the last call.
  std::vector<Epoch> take_voided();

  const Replicas& replicas() const { return table_.all(); }
  const std::set<Epoch>& leaving() const { return table_.leaving(); }
  uint64_t revision() const { return table_.revision(); }
  bool serving() const { return table_.serving() > 0; }

  // Fills in what concerns workers and replicas.
  void describe(ClusterView& view) const;
  std::vector<WorkerStatus> workers() const;
  const std::vector<LayerTotals>& expert_totals() const { return expert_tally_.totals(); }

 private:
  Replica* replica_of(WorkerId id, Epoch epoch);

  // forming.cc
  void assign(Recruiter::Crew crew);
  std::string commonest_fingerprint(const Replica& replica) const;
  bool refuse_other_checkpoints(const Replica& replica, const std::string& fingerprint);
  void start(Replica& replica);
  void open(Replica& replica);

  // deadlines.cc
  void check_workers();
  void check_forming(const Replica& replica);
  void check_progress(const Replica& replica);
  void drop_hung(WorkerId id, const std::string& why);

  void break_replica(const Replica& replica, Notice::Kind kind, std::string_view what);
  void void_replica(Epoch epoch);
  void end_replica(Epoch epoch);
  void dismiss(WorkerId id, std::optional<Error> error);
  void remove(WorkerId id, Notice::Kind kind, std::string_view what);

  const ClusterOptions& options_;
  Commands& commands_;
  Roster roster_;
  ReplicaTable table_;
  Recruiter recruiter_;
  ExpertTally expert_tally_;
  std::vector<Epoch> voided_;
  std::optional<std::string> fingerprint_;  // of the first replica whose ranks all agreed
  int64_t failovers_ = 0;
  Instant now_{};  // of the latest event
  std::optional<Instant> last_tick_;
};

}  // namespace lockstep
