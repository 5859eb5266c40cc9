#include "tests/sim/sim_coordinator.h"

#include <algorithm>
#include <numeric>

#include "tests/worker/schedule/fake_device.h"

namespace lockstep::sim {
namespace {

using namespace std::chrono_literals;

void plant(Bug bug, WorkerMessage& message) {
  auto* const hello = std::get_if<Hello>(&message);
  if (hello && bug == Bug::kFamilyIsHidden) hello->device.family = kFamilies[0];
  auto* const report = std::get_if<ExpertReport>(&message);
  if (report && bug == Bug::kExpertLoadsAreDoubled) report->layers[0].experts[0].tokens *= 2;
}

// False if the message is lost.
bool plant(Bug bug, CoordinatorMessage& message) {
  if (std::holds_alternative<Cancel>(message)) return bug != Bug::kCancelIsLost;
  auto* const submit = std::get_if<Submit>(&message);
  if (!submit || submit->request.output.empty()) return true;
  if (bug == Bug::kReplayForgetsAToken) submit->request.output.pop_back();
  return bug != Bug::kReplayIsLost;
}

void plant(Bug bug, std::vector<RequestUpdate>& updates) {
  if (updates.empty() || !updates.back().last()) return;
  if (bug == Bug::kTokenIsLost) updates.back().output.clear();
  if (bug == Bug::kLastUpdateIsRepeated) updates.push_back(RequestUpdate(updates.back()));
}

const char* tally_name(Notice::Kind kind) {
  switch (kind) {
    case Notice::Kind::kRefused:
      return "worker refused";
    case Notice::Kind::kSilent:
      return "worker dropped as silent";
    case Notice::Kind::kHung:
      return "worker dismissed as hung";
    case Notice::Kind::kFormingFailed:
      return "forming failed";
    case Notice::Kind::kFormingTimedOut:
      return "forming timed out";
    case Notice::Kind::kBroken:
      return "replica broke";
    default:
      return "other notice";
  }
}

}  // namespace

SimCoordinator::SimCoordinator(Stage& stage, Clients& clients, std::function<void()> on_exit)
    : stage_(stage),
      clients_(clients),
      on_exit_(std::move(on_exit)),
      process_(std::make_shared<Process>(stage.timeline, [this] { act(); })),
      cluster_(stage.scenario.cluster),
      ledger_(stage) {
  process_->after(stage.timeline.between(0ms, 500ms),
                  [this] { cluster_.set_model("model", stage_.scenario.model()); });
  process_->after(0ms, [this] { tick(); });
}

void SimCoordinator::accept(const Stream& stream) {
  if (!process_->alive()) return stream.down->send(std::nullopt);
  const auto id = std::make_shared<WorkerId>();
  stream.up->listen(process_, [this, id](auto message) { hear(*id, std::move(message)); });
  process_->run([this, id, stream] {
    *id = cluster_.connect(stage_.timeline.now());
    streams_[*id] = stream;
  });
}

void SimCoordinator::submit(bool poison) {
  process_->run([this, poison] {
    const ClusterView view = cluster_.view();
    // A request admitted between replicas takes the context of the next, so it must fit any.
    const Request request =
        clients_.make_request(view.ready ? view.max_model_len : kLongestContext / 2, poison);
    const bool admitting = view.ready || cluster_.admitting();
    const Result<RequestId> id = cluster_.submit(request);
    require(id.has_value() == (admitting && view.queued < stage_.scenario.cluster.max_queued),
            "a request is admitted just when the cluster is admitting and the queue has room");
    if (!id) return stage_.count(admitting ? "queue full" : "not ready");
    clients_.open(*id, request);
    if (view.ready_replicas + view.forming_replicas == 0 && view.draining_replicas > 0) {
      stage_.count("request taken in a drain delay");
    }
    if (poison) stage_.count(name_of(Fault::kPoison));
  });
}

void SimCoordinator::cancel() {
  process_->run([this] {
    const std::optional<RequestId> id = clients_.leave();
    if (!id) return;
    cluster_.cancel(*id);
    stage_.count(name_of(Fault::kCancel));
  });
}

void SimCoordinator::drain() {
  process_->run([this] {
    cluster_.drain();
    draining_ = true;
  });
}

void SimCoordinator::exit() {
  if (!process_->alive()) return;
  // When its host dies, the workers are told nothing.
  const bool silent = stage_.timeline.chance(30);
  for (const auto& [id, stream] : std::exchange(streams_, {})) {
    if (!silent) stream.down->snap();
  }
  clients_.cut_off();
  process_->kill();
  on_exit_();
}

void SimCoordinator::hear(WorkerId worker, std::optional<WorkerMessage> message) {
  if (message) {
    plant(stage_.scenario.bug, *message);
    return cluster_.receive(worker, std::move(*message), stage_.timeline.now());
  }
  hang_up(worker);
  gone_.insert(worker);
  cluster_.disconnect(worker);
}

// The worker's messages that are still under way are delivered, and must be ignored.
void SimCoordinator::hang_up(WorkerId worker) {
  ledger_.lose(worker);
  if (const auto stream = streams_.extract(worker)) stream.mapped().down->send(std::nullopt);
}

void SimCoordinator::tick() {
  process_->after(100ms, [this] { tick(); });
  const Time now = stage_.timeline.now();
  cluster_.tick(now);
  for (const ReplicaStatus& status : cluster_.status().replicas) {
    const Replica& replica = status.replica;
    if (!replica.loaded()) continue;
    last_offered_[{replica.family == kFamilies[1], replica.info->max_model_len}] = now;
  }
}

void SimCoordinator::act() {
  Commands commands = cluster_.take_commands();
  for (const Notice& notice : commands.notices) {
    stage_.count(tally_name(notice.kind));
    stage_.trace(notice.text);
  }
  plant(stage_.scenario.bug, commands.updates);
  for (const RequestUpdate& update : commands.updates) deliver(update);
  for (const WorkerId worker : commands.disconnects) hang_up(worker);
  for (Outgoing& outgoing : commands.sends) send(std::move(outgoing));
  check();
  check_experts();
  if (draining_ && cluster_.live_requests() == 0) exit();
}

void SimCoordinator::deliver(const RequestUpdate& update) {
  if (update.error) stage_.trace(fmt::format("request {}: {}", update.id, update.error->message));
  if (update.error && update.error->code == ErrorCode::kUnavailable) {
    const Time since = stage_.timeline.now() - stage_.scenario.cluster.failover_timeout;
    for (const auto& [kind, time] : last_offered_) {
      require(time < since || !clients_.could_continue(update.id, kind.first, kind.second),
              "a request is given up only after no replica suited it for the whole timeout");
    }
  }
  clients_.receive(update);
  ledger_.note(update);
}

void SimCoordinator::send(Outgoing outgoing) {
  require(!gone_.contains(outgoing.worker), "nothing is sent on a stream that has ended");
  ledger_.note(outgoing);
  if (!plant(stage_.scenario.bug, outgoing.message)) return;
  const auto stream = streams_.find(outgoing.worker);
  if (stream != streams_.end()) stream->second.down->send(std::move(outgoing.message));
}

void SimCoordinator::check() const {
  const ClusterView view = cluster_.view();
  require(cluster_.live_requests() == clients_.live(), "no request is lost");
  require(view.queued + ledger_.placed() == clients_.live(), "a request is queued or on a replica");
  const int asked = stage_.scenario.cluster.replicas;
  require(asked == kAutoReplicas || view.ready_replicas + view.forming_replicas <= asked,
          "there are no more replicas than were asked for");
}

int64_t SimCoordinator::expert_tokens() const {
  if (expert_totals_.empty()) return 0;
  return std::reduce(expert_totals_[0].tokens.begin(), expert_totals_[0].tokens.end());
}

void SimCoordinator::check_experts() {
  const std::vector<LayerTotals>& totals = cluster_.expert_totals();
  if (totals == expert_totals_) return;
  require(totals.size() == 1 && totals[0].layer == kRoutedLayer, "only routed layers have totals");
  require(expert_totals_.empty() ||
              (expert_totals_[0].reads <= totals[0].reads &&
               std::ranges::equal(expert_totals_[0].tokens, totals[0].tokens, std::less_equal())),
          "an expert's counters never fall");
  expert_totals_ = totals;
  require(expert_tokens() <= stage_.tally[kExpertTokens], "no token of an expert is counted twice");
}

}  // namespace lockstep::sim
