#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/core/cluster_options.h"
#include "coordinator/core/commands.h"
#include "coordinator/core/replica.h"

namespace lockstep {

// Which workers are alive, and which replicas they form.
class Membership {
 public:
  // Both must outlive this.
  Membership(const ClusterOptions& options, Commands& commands);

  void set_model(std::string model) { model_ = std::move(model); }
  bool has_model() const { return model_.has_value(); }

  WorkerId connect(Instant now);
  void disconnect(WorkerId id);

  // Notes a sign of life. False if the worker is gone or dismissed, and its message is to be
  // dropped.
  bool heard_from(WorkerId id, Instant now);
  void drop_silent(Instant now);

  // Each takes a worker that heard_from() accepted.
  void on_hello(WorkerId id, Hello hello);
  void on_loaded(WorkerId id, const Loaded& loaded);
  void on_failed(WorkerId id, const Error& error);
  void on_leaving(WorkerId id);

  // Records a leader's figures. False if the worker does not lead a loaded replica of that epoch.
  bool on_stats(WorkerId id, Epoch epoch, const EngineStats& stats);

  // Assigns spares until there are as many replicas as were asked for.
  void form_replicas();

  // Ends a leaving replica that has become idle.
  void retire(Epoch epoch);

  // The replicas that ended since the last call.
  std::vector<Epoch> take_voided();

  const Replicas& replicas() const { return replicas_; }
  int workers() const;
  EngineStats stats() const;
  // Of the replica that became ready last, even if it is gone.
  const std::string& last_family() const { return last_family_; }
  int last_max_model_len() const { return last_max_model_len_; }

 private:
  enum class State { kConnected, kJoined, kDismissed };

  struct Worker {
    State state = State::kConnected;
    Instant last_heard{};
    Hello hello;
    Epoch epoch = kNoEpoch;  // of its replica; none for a spare
  };

  Replica* replica_led_by(WorkerId id, Epoch epoch);
  std::optional<WorkerId> best_spare(const LoadOrder& order) const;
  int free_index() const;
  void void_replica(Epoch epoch);
  void dismiss(WorkerId id, std::optional<Error> error);
  void remove(WorkerId id, Notice::Kind kind, std::string_view what);
  void notify(Notice::Kind kind, WorkerId id, std::string_view what);

  const ClusterOptions& options_;
  Commands& commands_;
  std::optional<std::string> model_;
  std::map<WorkerId, Worker> workers_;
  Replicas replicas_;
  std::vector<Epoch> voided_;
  WorkerId last_worker_ = 0;
  Epoch last_epoch_ = kNoEpoch;
  std::optional<Instant> last_check_;
  EngineStats past_totals_;  // of replicas that are gone
  std::string last_family_;
  int last_max_model_len_ = 0;
};

}  // namespace lockstep
