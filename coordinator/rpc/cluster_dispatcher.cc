#include "coordinator/rpc/cluster_dispatcher.h"

#include <chrono>
#include <utility>

namespace lockstep {
namespace {

Instant now() {
  return std::chrono::duration_cast<Instant>(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace

ClusterDispatcher::ClusterDispatcher(ClusterOptions options, Observer observer)
    : observer_(std::move(observer)), cluster_(std::move(options)) {}

void ClusterDispatcher::use_vocabulary(std::shared_ptr<const TokenBytes> tokens) {
  const std::lock_guard lock(mutex_);
  cluster_.use_vocabulary(std::move(tokens));
}

Result<RequestId> ClusterDispatcher::submit(Request request, Sink sink) {
  const std::lock_guard lock(mutex_);
  LS_ASSIGN(const RequestId id, cluster_.submit(std::move(request)));
  sinks_[id] = std::make_shared<Sink>(std::move(sink));
  execute();
  return id;
}

void ClusterDispatcher::cancel(RequestId id) {
  // Destroyed after the lock is released, since what a sink owns may cancel as it goes.
  decltype(sinks_)::node_type sink;
  const std::lock_guard lock(mutex_);
  sink = sinks_.extract(id);
  cluster_.cancel(id);
  execute();
}

ClusterView ClusterDispatcher::view() const {
  const std::lock_guard lock(mutex_);
  return cluster_.view();
}

std::vector<LayerTotals> ClusterDispatcher::expert_totals() const {
  const std::lock_guard lock(mutex_);
  return cluster_.expert_totals();
}

ClusterStatus ClusterDispatcher::status() const {
  const std::lock_guard lock(mutex_);
  return cluster_.status();
}

void ClusterDispatcher::set_model(std::string model, ModelSpec spec) {
  const std::lock_guard lock(mutex_);
  cluster_.set_model(std::move(model), std::move(spec));
}

bool ClusterDispatcher::admitting() const {
  const std::lock_guard lock(mutex_);
  return cluster_.admitting();
}

void ClusterDispatcher::withdraw() {
  const std::lock_guard lock(mutex_);
  cluster_.withdraw();
}

void ClusterDispatcher::drain() {
  const std::lock_guard lock(mutex_);
  cluster_.drain();
}

void ClusterDispatcher::tick() {
  {
    const std::lock_guard lock(mutex_);
    cluster_.tick(now());
    execute();
  }
  deliver();
}

WorkerId ClusterDispatcher::connect(WorkerLink& link) {
  const std::lock_guard lock(mutex_);
  const WorkerId worker = cluster_.connect(now());
  links_[worker] = &link;
  return worker;
}

void ClusterDispatcher::receive(WorkerId worker, std::vector<WorkerMessage> messages) {
  {
    const std::lock_guard lock(mutex_);
    const Instant time = now();
    for (WorkerMessage& message : messages) cluster_.receive(worker, std::move(message), time);
    execute();
  }
  deliver();
}

void ClusterDispatcher::disconnect(WorkerId worker) {
  {
    const std::lock_guard lock(mutex_);
    cluster_.disconnect(worker);
    execute();
    links_.erase(worker);
  }
  deliver();
}

// Runs under mutex_.
void ClusterDispatcher::execute() {
  Commands commands = cluster_.take_commands();
  for (const Notice& notice : commands.notices) observer_(notice);
  for (Outgoing& send : commands.sends) links_.at(send.worker)->send(std::move(send.message));
  for (const WorkerId worker : commands.disconnects) links_.at(worker)->close();
  for (RequestUpdate& update : commands.updates) {
    const RequestId id = update.id;
    const bool last = update.last();
    deliveries_.push_back({sinks_.at(id), std::move(update)});
    if (last) sinks_.erase(id);
  }
}

void ClusterDispatcher::deliver() {
  const std::lock_guard turn(delivery_mutex_);
  std::vector<Delivery> deliveries;
  {
    const std::lock_guard lock(mutex_);
    deliveries.swap(deliveries_);
  }
  for (Delivery& delivery : deliveries) (*delivery.sink)(std::move(delivery.update));
}

}  // namespace lockstep
