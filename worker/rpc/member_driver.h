#pragma once

#include <condition_variable>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "system/mailbox.h"
#include "worker/engine/engine.h"
#include "worker/member/member.h"

namespace lockstep {

// The worker's end of one stream. Neither call may block or call back.
class CoordinatorLink {
 public:
  virtual ~CoordinatorLink() = default;
  virtual void send(WorkerMessage message) = 0;
  virtual void close() = 0;
};

// Gives a Member a lock, a clock and an engine. Whatever may block (loading, connecting ranks,
// waiting for an aborted one) runs on a thread of its own, so no call here waits for the engine.
// Thread-safe.
class MemberDriver {
 public:
  using Locate = std::function<Result<std::filesystem::path>(const LoadOrder&)>;

  MemberDriver(Hello hello, std::unique_ptr<Engine> engine, Locate locate);
  // Waits for the engine: see come_to_rest().
  ~MemberDriver();

  // `link` must live until disconnect() returns.
  void connect(CoordinatorLink& link);
  void receive(std::vector<CoordinatorMessage> messages);
  void disconnect();
  void leave(std::chrono::milliseconds delay);

  // As in Member and Engine.
  WorkerPhase phase();
  Welcome terms();
  std::string metrics_text() const { return engine_->metrics_text(); }

  // Waits up to `patience` for the member's outcome.
  std::optional<Status> outcome(std::chrono::milliseconds patience = {});

  // After the last stream. False if the engine is loading, or is still busy after `patience`; the
  // process must then exit without destroying this.
  bool come_to_rest(std::chrono::milliseconds patience);

 private:
  // Gives the member an event under the lock, and carries out what it asks.
  template <class Event>
  void apply(Event event);

  // These run under mutex_.
  void begin(LoadWeights action);
  void begin(OpenRank);
  void begin(StartRank action);
  void begin(CloseRank);
  void begin(SubmitRequest action) {
    rank_->submit(std::move(action.request), std::move(action.vocabulary));
  }
  void begin(CancelRequest action) { rank_->cancel(action.id); }

  // These run on engine_thread_.
  Result<std::string> load(const LoadOrder& order);
  void open_rank();
  void start_rank(const std::vector<std::string>& addresses);
  void close_rank();
  void run_jobs();

  void keep_time(const std::stop_token& stop);

  const Locate locate_;
  const std::unique_ptr<Engine> engine_;

  std::mutex mutex_;
  std::condition_variable changed_;  // the member has an outcome, or is idle
  Member member_;
  CoordinatorLink* link_ = nullptr;
  std::unique_ptr<Rank> rank_;  // set by engine_thread_ alone, which may read it without the lock

  Mailbox<std::function<void()>> jobs_;
  std::jthread engine_thread_;
  std::jthread clock_thread_;
};

}  // namespace lockstep
