#include "worker/rpc/member_driver.h"

#include <chrono>
#include <utility>

#include "system/log.h"

namespace lockstep {
namespace {

Instant now() {
  return std::chrono::duration_cast<Instant>(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace

template <class Event>
void MemberDriver::apply(Event event) {
  const std::lock_guard lock(mutex_);
  event();
  MemberActions actions = member_.take_actions();
  for (WorkerMessage& message : actions.sends) link_->send(std::move(message));
  if (actions.hang_up && link_) link_->close();
  for (EngineAction& action : actions.engine) {
    std::visit([this](auto& kind) { begin(std::move(kind)); }, action);
  }
  if (member_.outcome() || member_.idle()) changed_.notify_all();
}

MemberDriver::MemberDriver(Hello hello, std::unique_ptr<Engine> engine, Locate locate)
    : locate_(std::move(locate)),
      engine_(std::move(engine)),
      member_(std::move(hello)),
      engine_thread_([this] { run_jobs(); }),
      clock_thread_([this](const std::stop_token& stop) { keep_time(stop); }) {}

MemberDriver::~MemberDriver() {
  disconnect();
  jobs_.post([this] { jobs_.close(); });
}

void MemberDriver::connect(CoordinatorLink& link) {
  apply([&] {
    link_ = &link;
    member_.outcome() ? link.close() : member_.connect(now());
  });
}

void MemberDriver::receive(std::vector<CoordinatorMessage> messages) {
  apply([&] {
    const Instant time = now();
    for (CoordinatorMessage& message : messages) member_.receive(std::move(message), time);
  });
}

void MemberDriver::disconnect() {
  apply([&] {
    link_ = nullptr;
    member_.disconnect();
  });
}

void MemberDriver::leave(std::chrono::milliseconds delay) {
  apply([&] { member_.leave(delay); });
}

WorkerPhase MemberDriver::phase() {
  const std::lock_guard lock(mutex_);
  return member_.phase();
}

Welcome MemberDriver::terms() {
  const std::lock_guard lock(mutex_);
  return member_.terms();
}

std::optional<Status> MemberDriver::outcome(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return member_.outcome().has_value(); });
  return member_.outcome();
}

bool MemberDriver::come_to_rest(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  return !member_.loading() && changed_.wait_for(lock, patience, [&] { return member_.idle(); });
}

void MemberDriver::begin(LoadWeights action) {
  jobs_.post([this, order = std::move(action.order)] {
    Result<std::string> fingerprint = load(order);
    apply([&] { member_.on_loaded(std::move(fingerprint)); });
  });
}

void MemberDriver::begin(OpenRank) {
  jobs_.post([this] { open_rank(); });
}

void MemberDriver::begin(StartRank action) {
  jobs_.post([this, addresses = std::move(action.addresses)] { start_rank(addresses); });
}

void MemberDriver::begin(CloseRank) {
  if (rank_) rank_->abort();
  jobs_.post([this] { close_rank(); });
}

Result<std::string> MemberDriver::load(const LoadOrder& order) {
  log_info("loading {} on {}", order.model, engine_->device().name);
  LS_ASSIGN(const std::filesystem::path folder, locate_(order));
  return engine_->load(folder, order.options, order.part);
}

void MemberDriver::open_rank() {
  Result<std::unique_ptr<Rank>> rank = engine_->join();
  apply([&] {
    if (!rank) return member_.on_opened(Failure(rank.error()));
    rank_ = std::move(*rank);
    member_.on_opened(rank_->address());
  });
}

void MemberDriver::start_rank(const std::vector<std::string>& addresses) {
  const auto on_report = [this](EngineReport report) {
    apply([&] { member_.on_report(std::move(report)); });
  };
  const auto on_failure = [this](Error error) {
    log_warning("the replica has ended: {}", error.message);
    apply([&] { member_.on_rank_failed(std::move(error)); });
  };
  const auto on_expert_loads = [this](std::vector<LayerLoads> layers) {
    apply([&] { member_.on_expert_loads(std::move(layers)); });
  };
  Result<EngineInfo> info = rank_->start(addresses, {on_report, on_failure, on_expert_loads});
  if (!info) log_warning("the replica did not form: {}", info.error().message);
  apply([&] { member_.on_started(std::move(info)); });
}

void MemberDriver::close_rank() {
  std::unique_ptr<Rank> rank;
  {
    const std::lock_guard lock(mutex_);
    rank = std::move(rank_);
  }
  rank.reset();  // without the lock, which its thread needs in order to end
  apply([&] { member_.on_closed(); });
}

void MemberDriver::run_jobs() {
  while (const auto jobs = jobs_.take(std::chrono::hours(1))) {
    for (const auto& job : *jobs) job();
  }
}

void MemberDriver::keep_time(const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  const auto stopped = [&] { return stop.stop_requested(); };
  while (!never.wait_for(lock, stop, kHeartbeatInterval / 2, stopped)) {
    apply([&] { member_.tick(now(), rank_ ? rank_->progress() : 0); });
  }
}

}  // namespace lockstep
