#pragma once

#include <optional>
#include <string>

#include "coordinator/core/cluster_options.h"
#include "coordinator/core/cluster_status.h"
#include "coordinator/core/commands.h"
#include "coordinator/core/dispatcher.h"
#include "coordinator/core/membership.h"
#include "coordinator/core/router.h"

namespace lockstep {

// The coordinator's decisions, as a state machine: events in, commands out. It has no clock,
// thread or socket.
class Cluster {
 public:
  explicit Cluster(ClusterOptions options);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;

  // Names the model that workers are to load. Until then they wait as spares.
  void set_model(std::string model, ModelSpec spec);

  WorkerId connect(Instant now);
  void receive(WorkerId worker, WorkerMessage message, Instant now);
  void disconnect(WorkerId worker);

  // Whether submit() takes requests while the queue has room. It does when a replica serves or
  // lingers, and for the failover timeout after the last one was lost, so that a short gap refuses
  // nobody.
  bool admitting() const;

  // As in Dispatcher. None gives rise to an update.
  void use_vocabulary(std::shared_ptr<const TokenBytes> tokens);
  Result<RequestId> submit(Request request);
  void cancel(RequestId id);

  // Checks the deadlines, and forms replicas. Call it many times a second.
  void tick(Instant now);

  // Fails readiness, and takes requests as before.
  void withdraw() { withdrawn_ = true; }

  // Refuses new requests too. Live ones run on, and are still replayed if a worker dies.
  void drain() { withdrawn_ = draining_ = true; }

  // What the events since the last call ask for.
  Commands take_commands();

  ClusterView view() const;
  ClusterStatus status() const;
  const std::vector<LayerTotals>& expert_totals() const { return membership_.expert_totals(); }
  int live_requests() const { return router_.live(); }

 private:
  void on(WorkerId worker, Report message);
  template <class Message>
  void on(WorkerId worker, Message message);
  void settle();
  bool retire_idle();
  bool ready() const;
  const char* phase(const ClusterView& view) const;

  const ClusterOptions options_;
  Commands commands_;
  Membership membership_;
  Router router_;
  bool withdrawn_ = false;
  bool draining_ = false;
  bool served_lately_ = false;
  std::optional<Instant> gap_began_;  // the first tick since a replica last served
  int64_t replays_ = 0;
};

}  // namespace lockstep
