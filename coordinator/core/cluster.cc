#include "coordinator/core/cluster.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

bool serving(const Replica& replica) { return replica.loaded() && !replica.leaving; }

}  // namespace

Cluster::Cluster(ClusterOptions options)
    : options_(std::move(options)),
      membership_(options_, commands_),
      router_(options_, membership_.replicas(), commands_) {}

void Cluster::set_model(std::string model) {
  membership_.set_model(std::move(model));
  settle();
}

WorkerId Cluster::connect(Instant now) { return membership_.connect(now); }

void Cluster::receive(WorkerId worker, WorkerMessage message, Instant now) {
  if (!membership_.heard_from(worker, now) || std::holds_alternative<Heartbeat>(message)) return;
  if (auto* report = std::get_if<Report>(&message)) {
    on_report(worker, std::move(*report));
  } else if (auto* hello = std::get_if<Hello>(&message)) {
    membership_.on_hello(worker, std::move(*hello));
  } else if (const auto* loaded = std::get_if<Loaded>(&message)) {
    membership_.on_loaded(worker, *loaded);
  } else if (const auto* failed = std::get_if<Failed>(&message)) {
    membership_.on_failed(worker, failed->error);
  } else if (std::holds_alternative<Leaving>(message)) {
    membership_.on_leaving(worker);
  }
  settle();
}

void Cluster::disconnect(WorkerId worker) {
  membership_.disconnect(worker);
  settle();
}

Result<RequestId> Cluster::submit(Request request) {
  if (!ready()) return unavailable("the server is not ready: {}", phase());
  LS_ASSIGN(const RequestId id, router_.admit(std::move(request)));
  settle();
  return id;
}

void Cluster::cancel(RequestId id) {
  router_.cancel(id);
  settle();
}

void Cluster::tick(Instant now) {
  membership_.drop_silent(now);
  settle();
  router_.expire(now);
}

Commands Cluster::take_commands() { return std::exchange(commands_, {}); }

ClusterView Cluster::view() const {
  ClusterView view{.ready = ready(),
                   .phase = phase(),
                   .max_model_len = membership_.last_max_model_len(),
                   .build = options_.build,
                   .device_family = membership_.last_family(),
                   .workers = membership_.workers(),
                   .queued = router_.queued(),
                   .engine = membership_.stats()};
  for (const auto& [epoch, replica] : membership_.replicas()) {
    if (!serving(replica)) continue;
    if (view.ready_replicas++ == 0) {
      view.device_family = replica.family;
      view.max_model_len = replica.info->max_model_len;
    }
    view.max_model_len = std::min(view.max_model_len, replica.info->max_model_len);
  }
  return view;
}

void Cluster::on_report(WorkerId worker, Report message) {
  if (!membership_.on_stats(worker, message.epoch, message.report.stats)) return;
  for (RequestUpdate& update : message.report.updates) {
    router_.relay(message.epoch, std::move(update));
  }
}

// Draws the consequences of an event. Afterwards no request is on a replica that has ended.
void Cluster::settle() {
  for (const Epoch epoch : membership_.take_voided()) router_.recall(epoch);
  membership_.form_replicas();
  router_.route();
  const Replicas& replicas = membership_.replicas();
  for (auto next = replicas.begin(); next != replicas.end();) {
    const Replica& replica = next++->second;
    if (replica.leaving && router_.load(replica.epoch) == 0) membership_.retire(replica.epoch);
  }
}

bool Cluster::ready() const {
  return !draining_ && std::ranges::any_of(membership_.replicas(),
                                           [](const auto& r) { return serving(r.second); });
}

const char* Cluster::phase() const {
  if (draining_) return "draining";
  if (ready()) return "serving";
  if (!membership_.has_model()) return "fetching the model";
  const bool loading =
      std::ranges::any_of(membership_.replicas(), [](const auto& r) { return !r.second.loaded(); });
  return loading ? "loading weights" : "waiting for workers";
}

}  // namespace lockstep
