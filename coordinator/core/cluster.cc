#include "coordinator/core/cluster.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

std::string arithmetic_of(const EngineOptions& options) {
  std::string name = options.numerics == Numerics::kExact ? "exact" : "fast";
  if (options.quantization) name += fmt::format("-{}", name_of(*options.quantization));
  if (options.kv_cache_dtype) name += fmt::format("-kv_{}", name_of(*options.kv_cache_dtype));
  return name;
}

}  // namespace

Cluster::Cluster(ClusterOptions options)
    : options_(std::move(options)),
      membership_(options_, commands_),
      router_(options_, membership_.replicas(), commands_) {}

void Cluster::set_model(std::string model, ModelSpec spec) {
  membership_.set_model(std::move(model), std::move(spec));
}

WorkerId Cluster::connect(Instant now) { return membership_.connect(now); }

// Only the rare messages, which may change the replicas, pay for a look at all of them.
template <class Message>
void Cluster::on(WorkerId worker, Message message) {
  const uint64_t revision = membership_.revision();
  membership_.on(worker, std::move(message));
  if (membership_.revision() != revision) settle();
}

void Cluster::receive(WorkerId worker, WorkerMessage message, Instant now) {
  if (!membership_.heard_from(worker, now)) return;
  std::visit([&](auto& kind) { on(worker, std::move(kind)); }, message);
}

void Cluster::disconnect(WorkerId worker) {
  membership_.disconnect(worker);
  router_.end_stream(worker);
  settle();
}

bool Cluster::admitting() const {
  if (draining_) return false;
  const auto lingers = [this](Epoch epoch) { return membership_.lingers(epoch); };
  if (membership_.serving() || std::ranges::any_of(membership_.leaving(), lingers)) return true;
  if (!served_lately_) return false;
  // New requests would keep a leaving replica busy, and its replacement may need it gone.
  return membership_.leaving().empty() ||
         membership_.replicas().size() > membership_.leaving().size();
}

void Cluster::use_vocabulary(std::shared_ptr<const TokenBytes> tokens) {
  router_.use_vocabulary(std::move(tokens));
}

Result<RequestId> Cluster::submit(Request request) {
  if (!admitting()) return unavailable("the server is not ready: {}", view().phase);
  LS_ASSIGN(const RequestId id, router_.admit(std::move(request)));
  router_.dispatch();
  return id;
}

void Cluster::cancel(RequestId id) {
  router_.cancel(id);
  router_.dispatch();
}

void Cluster::tick(Instant now) {
  membership_.tick(now);
  settle();
  if (!membership_.serving()) {
    if (!gap_began_) gap_began_ = now;
    if (now - *gap_began_ >= options_.failover_timeout) served_lately_ = false;
  }
  router_.expire(now);
  membership_.form_replicas(router_.awaited_family());
}

Commands Cluster::take_commands() { return std::exchange(commands_, {}); }

ClusterView Cluster::view() const {
  ClusterView view{
      .ready = ready(), .build = options_.build, .arithmetic = arithmetic_of(options_.engine)};
  membership_.describe(view);
  view.phase = phase(view);
  view.queued = router_.queued();
  view.replays = replays_;
  return view;
}

ClusterStatus Cluster::status() const {
  ClusterStatus status{.view = view(),
                       .model = membership_.model().value_or(""),
                       .wanted_replicas = membership_.wanted_replicas(),
                       .parallelism = options_.parallelism,
                       .workers = membership_.workers()};
  for (const auto& [epoch, replica] : membership_.replicas()) {
    status.replicas.push_back({replica, static_cast<int>(router_.load(epoch))});
  }
  std::ranges::stable_sort(status.replicas, {}, [](const auto& r) { return r.replica.index; });
  return status;
}

void Cluster::on(WorkerId worker, Report message) {
  if (!membership_.on_stats(worker, message.epoch, message.report.stats)) return;
  for (RequestUpdate& update : message.report.updates) {
    router_.relay(message.epoch, std::move(update));
  }
  router_.dispatch();
}

// Draws the consequences of a change of replicas. Afterwards no request is on one that has ended.
void Cluster::settle() {
  do {
    for (const Epoch epoch : membership_.take_voided()) {
      replays_ += static_cast<int64_t>(router_.load(epoch));
      router_.recall(epoch);
    }
    router_.route();
  } while (retire_idle());
  if (!membership_.serving()) return;
  served_lately_ = true;
  gap_began_.reset();
}

// True if there was a leaving replica with nothing left to do.
bool Cluster::retire_idle() {
  std::vector<Epoch> idle;
  for (const Epoch epoch : membership_.leaving()) {
    if (router_.load(epoch) == 0 && !membership_.lingers(epoch)) idle.push_back(epoch);
  }
  for (const Epoch epoch : idle) membership_.retire(epoch);
  return !idle.empty();
}

bool Cluster::ready() const { return !withdrawn_ && membership_.serving(); }

const char* Cluster::phase(const ClusterView& view) const {
  if (withdrawn_) return "draining";
  if (view.ready) return "serving";
  if (!membership_.model()) return "fetching the model";
  for (const auto& [epoch, replica] : membership_.replicas()) {
    if (!replica.loaded()) return replica.phase();
  }
  return "waiting for workers";
}

}  // namespace lockstep
