#include "worker/rpc/member.h"

#include <unistd.h>

#include <utility>

#include "system/host_port.h"
#include "system/log.h"

namespace lockstep {

Member::Member(std::string build, std::unique_ptr<WorkerEngine> engine, Hooks hooks)
    : hooks_(std::move(hooks)),
      hello_{std::move(build), host_name(), getpid(), engine->device()},
      engine_(std::move(engine)) {}

void Member::attach(Mailbox<WorkerMessage>& outbox) {
  const std::lock_guard lock(mutex_);
  outbox_ = &outbox;
  Hello hello = hello_;
  hello.holds = order_;
  post(std::move(hello));
}

void Member::handle(CoordinatorMessage message) {
  std::visit([this](auto& kind) { on(std::move(kind)); }, message);
}

void Member::detach() {
  {
    const std::lock_guard lock(mutex_);
    outbox_ = nullptr;
    welcomed_ = false;
    epoch_ = kNoEpoch;
    if (leaving_ && !outcome_) outcome_ = Status();
  }
  cancel_all();
}

bool Member::leave() {
  const std::lock_guard lock(mutex_);
  leaving_ = true;
  if (welcomed_) {
    post(Leaving{});
  } else if (!outcome_) {
    outcome_ = Status();
  }
  return welcomed_;
}

std::optional<Status> Member::outcome() const {
  const std::lock_guard lock(mutex_);
  return outcome_;
}

bool Member::loading() const {
  const std::lock_guard lock(mutex_);
  return loading_;
}

void Member::on(Welcome) {
  const std::lock_guard lock(mutex_);
  welcomed_ = true;
}

void Member::on(Assign assign) {
  cancel_all();
  const std::lock_guard lock(mutex_);
  if (outcome_) return;
  epoch_ = assign.epoch;
  if (order_ != assign.order) info_.reset();
  order_ = std::move(assign.order);
  if (info_) {
    log_info("keeping the weights that are already loaded");
    announce_loaded();
  } else if (!loading_) {
    loading_ = true;
    loader_ = std::jthread([this] { load_until_current(); });
  }
}

void Member::on(Submit submit) {
  {
    const std::lock_guard lock(mutex_);
    if (submit.epoch != epoch_ || !info_) return;
    const RequestId local_id = ++last_local_id_;
    local_ids_[submit.request.id] = local_id;
    cluster_ids_[local_id] = std::exchange(submit.request.id, local_id);
  }
  engine_->submit(std::move(submit.request));
}

void Member::on(Cancel cancel) {
  std::unique_lock lock(mutex_);
  if (cancel.epoch != epoch_) return;
  const auto local_id = local_ids_.extract(cancel.id);
  if (!local_id) return;
  cluster_ids_.erase(local_id.mapped());
  lock.unlock();
  engine_->cancel(local_id.mapped());
}

void Member::on(Dismiss dismiss) {
  const std::lock_guard lock(mutex_);
  if (outcome_) return;
  outcome_ = dismiss.error ? Status(within("the coordinator refused this worker", *dismiss.error))
                           : Status();
}

void Member::cancel_all() {
  std::unique_lock lock(mutex_);
  const auto local_ids = std::exchange(local_ids_, {});
  cluster_ids_.clear();
  lock.unlock();
  for (const auto& [cluster_id, local_id] : local_ids) engine_->cancel(local_id);
}

// The order changes during a load if a coordinator with other flags takes over.
void Member::load_until_current() {
  std::unique_lock lock(mutex_);
  for (;;) {
    const LoadOrder order = *order_;
    lock.unlock();
    const Result<EngineInfo> info = load(order);
    lock.lock();
    if (order_ != order) continue;
    loading_ = false;
    if (!info) return fail(info.error());
    info_ = *info;
    return announce_loaded();
  }
}

Result<EngineInfo> Member::load(const LoadOrder& order) {
  if (std::exchange(engine_used_, true)) {
    engine_.reset();  // first, so that its memory is free
    LS_ASSIGN(engine_, hooks_.open_engine());
    const std::lock_guard lock(mutex_);
    stats_ = {};
  }
  log_info("loading {} on {}", order.model, hello_.device.name);
  LS_ASSIGN(const std::filesystem::path folder, hooks_.locate_model(order));
  return engine_->load(folder, order.options, order.shard,
                       {[this](EngineReport report) { on_report(std::move(report)); },
                        [this](Error error) { on_failure(std::move(error)); }});
}

void Member::on_report(EngineReport report) {
  const std::lock_guard lock(mutex_);
  stats_ = report.stats;
  if (epoch_ == kNoEpoch || !info_) return;
  std::erase_if(report.updates, [&](const auto& u) { return !cluster_ids_.contains(u.id); });
  for (RequestUpdate& update : report.updates) {
    update.id = cluster_ids_.at(update.id);
  }
  for (const RequestUpdate& update : report.updates) {
    if (!update.last()) continue;
    if (const auto local_id = local_ids_.extract(update.id)) cluster_ids_.erase(local_id.mapped());
  }
  post(Report{epoch_, std::move(report)});
}

void Member::on_failure(Error error) {
  const std::lock_guard lock(mutex_);
  fail(std::move(error));
}

void Member::post(WorkerMessage message) {
  if (outbox_) outbox_->post(std::move(message));
}

void Member::announce_loaded() {
  if (epoch_ != kNoEpoch) post(Loaded{epoch_, *info_, stats_});
}

// The stream stays up until the coordinator answers with a Dismiss, which shows that it has heard.
void Member::fail(Error error) {
  post(Failed{error});
  if (!outcome_) outcome_ = Status(Failure(std::move(error)));
}

}  // namespace lockstep
