#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "coordinator/core/cluster.h"
#include "coordinator/core/dispatcher.h"

namespace lockstep {

// The coordinator's end of one worker's stream. Neither call may block or call back.
class WorkerLink {
 public:
  virtual ~WorkerLink() = default;
  virtual void send(CoordinatorMessage message) = 0;
  virtual void close() = 0;
};

// Gives the core a lock and a clock, and carries out its commands. It has no thread of its own:
// the one that read a report from a worker goes on to call the sinks. Thread-safe.
class ClusterDispatcher final : public Dispatcher {
 public:
  // Gets each notice, under the lock: it must neither block nor call back.
  using Observer = std::function<void(const Notice&)>;

  ClusterDispatcher(ClusterOptions options, Observer observer);

  void use_vocabulary(std::shared_ptr<const TokenBytes> tokens) override;
  Result<RequestId> submit(Request request, Sink sink) override;
  void cancel(RequestId id) override;
  ClusterView view() const override;
  std::vector<LayerTotals> expert_totals() const override;

  // As in Cluster.
  void set_model(std::string model, ModelSpec spec);
  ClusterStatus status() const;
  bool admitting() const;
  void withdraw();
  void drain();
  void tick();

  // `link` must live until disconnect() returns.
  WorkerId connect(WorkerLink& link);
  void receive(WorkerId worker, std::vector<WorkerMessage> messages);
  void disconnect(WorkerId worker);

 private:
  struct Delivery {
    std::shared_ptr<Sink> sink;
    RequestUpdate update;
  };

  void execute();
  void deliver();

  const Observer observer_;
  mutable std::mutex mutex_;
  Cluster cluster_;
  std::unordered_map<WorkerId, WorkerLink*> links_;
  std::unordered_map<RequestId, std::shared_ptr<Sink>> sinks_;
  std::vector<Delivery> deliveries_;
  // Held while sinks run, which keeps a request's updates in order when it moves between workers.
  // It is taken before mutex_.
  std::mutex delivery_mutex_;
};

}  // namespace lockstep
