#include "tests/sim/ledger.h"

#include "coordinator/core/router.h"
#include "tests/worker/schedule/fake_device.h"

namespace lockstep::sim {

void Ledger::note(const Outgoing& send) {
  const CoordinatorMessage& message = send.message;
  if (const auto* assign = std::get_if<Assign>(&message)) {
    note(send.worker, *assign);
  } else if (const auto* submit = std::get_if<Submit>(&message)) {
    note(send.worker, *submit);
  } else if (const auto* cancel = std::get_if<Cancel>(&message)) {
    require(requests_.at(cancel->id).epoch == cancel->epoch, "a cancel follows its request");
    close(cancel->id);
  } else if (std::holds_alternative<Release>(message) || std::holds_alternative<Dismiss>(message)) {
    lose(send.worker);
  }
}

void Ledger::note(const RequestUpdate& update) {
  if (!update.last()) return;
  const History& history = requests_[update.id];
  if (update.error && update.error->code != ErrorCode::kUnavailable) {
    // The end of the last replica may be among the same commands, and so not yet counted.
    const int lost = history.replicas_lost + (history.epoch != kNoEpoch);
    require(lost >= kMaxDeaths && history.alone,
            "a request is failed only after three deaths, the last while it ran alone");
  }
  if (update.finish && history.replicas_lost > 0) stage_.count("request finished after a replay");
  if (update.finish && history.replicas_lost > 1 && history.alone) {
    stage_.count("request finished alone");
  }
  close(update.id);
}

void Ledger::lose(WorkerId worker) {
  const auto found = epochs_.find(worker);
  if (found == epochs_.end()) return;
  const auto crew = crews_.extract(found->second);
  for (const WorkerId rank : crew.mapped().ranks) epochs_.erase(rank);
  for (const RequestId id : crew.mapped().requests) {
    requests_.at(id).epoch = kNoEpoch;
    ++requests_.at(id).replicas_lost;
    --placed_;
  }
}

void Ledger::note(WorkerId worker, const Assign& assign) {
  require(epochs_.emplace(worker, assign.epoch).second, "a worker is in one replica at a time");
  std::vector<WorkerId>& ranks = crews_[assign.epoch].ranks;
  ranks.resize(stage_.scenario.cluster.parallelism.ranks());
  require(std::exchange(ranks.at(assign.order.part.rank), worker) == 0, "a rank has one worker");
}

void Ledger::note(WorkerId worker, const Submit& submit) {
  const auto found = crews_.find(submit.epoch);
  require(found != crews_.end() && found->second.ranks.front() == worker,
          "a request goes to the leader of a replica that exists");
  std::set<RequestId>& neighbours = found->second.requests;
  History& history = requests_[submit.request.id];
  require(history.epoch == kNoEpoch, "a request is on one replica at a time");
  history.epoch = submit.epoch;
  history.alone = neighbours.empty();
  for (const RequestId id : neighbours) requests_.at(id).alone = false;
  neighbours.insert(submit.request.id);
  ++placed_;
}

void Ledger::close(RequestId id) {
  const Epoch epoch = requests_.extract(id).mapped().epoch;
  if (epoch == kNoEpoch) return;
  crews_.at(epoch).requests.erase(id);
  --placed_;
}

}  // namespace lockstep::sim
