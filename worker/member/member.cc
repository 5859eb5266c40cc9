#include "worker/member/member.h"

#include <utility>

namespace lockstep {

const char* name_of(WorkerPhase phase) {
  constexpr const char* kNames[] = {"starting",
                                    "looking for a coordinator",
                                    "waiting for a replica",
                                    "spare",
                                    "loading weights",
                                    "connecting ranks",
                                    "serving",
                                    "draining"};
  return kNames[static_cast<int>(phase)];
}

void Member::connect(Instant now) {
  connected_ = true;
  last_heard_ = last_heartbeat_ = now;
  greet();
}

void Member::receive(CoordinatorMessage message, Instant now) {
  if (!connected_) return;
  last_heard_ = now;
  std::visit([this](auto& kind) { on(std::move(kind)); }, message);
}

// The coordinator replays the requests, so nothing that the rank does from here on is of use.
void Member::disconnect() {
  connected_ = greeted_ = welcomed_ = cluster_serves_ = false;
  releasing_ = kNoEpoch;
  vocabulary_.reset();
  actions_.sends.clear();
  if (leaving_ && !outcome_) outcome_ = Status();
  abandon();
}

void Member::tick(Instant now, int64_t progress) {
  watch_closing(now);
  if (!connected_) return;
  // Looking a name up and connecting may take longer than an echo.
  const auto patience = (welcomed_ ? terms_ : Welcome{}).heartbeat_timeout;
  if (now - last_heard_ > patience) return hang_up();
  if (now - last_heartbeat_ < kHeartbeatInterval) return;
  last_heartbeat_ = now;
  send(stage_ == Stage::kServing ? Heartbeat{assignment_->epoch, progress} : Heartbeat{});
}

void Member::leave(std::chrono::milliseconds delay) {
  leaving_ = true;
  welcomed_ ? send(Leaving{delay}) : hang_up();
}

void Member::on_loaded(Result<std::string> fingerprint) {
  stage_ = Stage::kIdle;
  if (fingerprint) {
    fingerprint_ = std::move(*fingerprint);
  } else {
    const bool wanted = assignment_ && assignment_->order == hello_.holds;
    hello_.holds.reset();
    if (wanted) return fail(std::move(fingerprint.error()));
  }
  advance();
}

void Member::on_opened(Result<std::string> address) {
  if (stage_ != Stage::kOpening) return;
  if (!address) return on_rank_failed(std::move(address.error()));
  stage_ = Stage::kOpen;
  send(Loaded{assignment_->epoch, fingerprint_, std::move(*address)});
}

void Member::on_started(Result<EngineInfo> info) {
  if (stage_ != Stage::kStarting) return;
  if (!info) return on_rank_failed(std::move(info.error()));
  stage_ = Stage::kServing;
  send(Ready{assignment_->epoch, *info, early_stats_});
  if (!early_loads_.empty()) on_expert_loads(std::exchange(early_loads_, {}));
}

void Member::on_report(EngineReport report) {
  if (stage_ == Stage::kStarting) early_stats_ = report.stats;
  if (stage_ == Stage::kServing) send(Report{assignment_->epoch, std::move(report)});
}

void Member::on_expert_loads(std::vector<LayerLoads> layers) {
  if (stage_ == Stage::kStarting) {
    early_loads_ = std::move(layers);
  } else if (stage_ == Stage::kServing) {
    send(ExpertReport{assignment_->epoch, std::move(layers)});
  }
}

void Member::on_rank_failed(Error error) {
  if (!assignment_ || stage_ == Stage::kClosing) return;
  if (error.code != ErrorCode::kUnavailable) return fail(std::move(error));
  send(Broken{assignment_->epoch, std::move(error)});
  abandon();
}

void Member::on_closed() {
  stage_ = Stage::kIdle;
  closing_since_.reset();
  greet();
  if (releasing_ != kNoEpoch) send(Released{std::exchange(releasing_, kNoEpoch)});
  advance();
}

MemberActions Member::take_actions() { return std::exchange(actions_, {}); }

WorkerPhase Member::phase() const {
  using enum WorkerPhase;
  if (leaving_ || outcome_) return kDraining;
  if (!welcomed_) return kLooking;
  if (stage_ == Stage::kServing) return kServing;
  if (stage_ == Stage::kLoading) return kLoading;
  if (assignment_) return kConnecting;
  return cluster_serves_ ? kSpare : kWaiting;
}

void Member::on(const Welcome& welcome) {
  welcomed_ = hello_.rejoining = true;
  terms_ = welcome;
}

void Member::on(Assign assign) {
  if (outcome_) return;
  abandon();
  assignment_ = std::move(assign);
  advance();
}

void Member::on(Start start) {
  if (!at(Stage::kOpen, start.epoch)) return;
  stage_ = Stage::kStarting;
  early_stats_ = {};
  early_loads_.clear();
  actions_.engine.emplace_back(StartRank{std::move(start.addresses)});
}

void Member::on(Submit submit) {
  if (!at(Stage::kServing, submit.epoch) || assignment_->order.part.rank != 0) return;
  actions_.engine.emplace_back(SubmitRequest{std::move(submit.request), vocabulary_});
}

void Member::on(const Cancel& cancel) {
  if (!at(Stage::kServing, cancel.epoch) || assignment_->order.part.rank != 0) return;
  actions_.engine.emplace_back(CancelRequest{cancel.id});
}

// A load goes on, since it cannot be interrupted and the next order is likely to be the same.
void Member::on(const Release& release) {
  if (assignment_ && assignment_->epoch == release.epoch) abandon();
  if (stage_ == Stage::kClosing) {
    releasing_ = release.epoch;
  } else {
    send(Released{release.epoch});
  }
}

void Member::on(const Dismiss& dismiss) {
  if (!outcome_) {
    outcome_ = dismiss.error ? Status(within("the coordinator refused this worker", *dismiss.error))
                             : Status();
  }
  hang_up();
}

bool Member::at(Stage stage, Epoch epoch) const {
  return stage_ == stage && assignment_->epoch == epoch;
}

// A worker is offered as a spare only once its last rank has closed, since that may never happen.
void Member::greet() {
  if (!connected_ || greeted_ || stage_ == Stage::kClosing) return;
  greeted_ = true;
  send(hello_);
}

void Member::watch_closing(Instant now) {
  if (stage_ != Stage::kClosing || greeted_ || outcome_) return;
  if (!closing_since_) closing_since_ = now;
  if (now - *closing_since_ <= terms_.step_timeout) return;
  outcome_ = Status(internal_error("this worker's rank has hung: it did not abort within {} s",
                                   std::chrono::duration<double>(terms_.step_timeout).count()));
  hang_up();
}

void Member::advance() {
  if (stage_ != Stage::kIdle || !assignment_) return;
  if (hello_.holds == assignment_->order) {
    stage_ = Stage::kOpening;
    actions_.engine.emplace_back(OpenRank{});
  } else {
    stage_ = Stage::kLoading;
    hello_.holds = assignment_->order;
    actions_.engine.emplace_back(LoadWeights{assignment_->order});
  }
}

void Member::abandon() {
  assignment_.reset();
  if (stage_ == Stage::kIdle || stage_ == Stage::kLoading || stage_ == Stage::kClosing) return;
  stage_ = Stage::kClosing;
  actions_.engine.emplace_back(CloseRank{});
}

// The stream stays up until the coordinator answers with a Dismiss, which shows that it has heard.
void Member::fail(Error error) {
  send(Failed{error});
  if (!outcome_) outcome_ = Status(Failure(std::move(error)));
  abandon();
}

void Member::hang_up() {
  actions_.hang_up = true;
  disconnect();
}

void Member::send(WorkerMessage message) {
  if (connected_) actions_.sends.push_back(std::move(message));
}

}  // namespace lockstep
