#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <unordered_map>

#include "base/cluster_message.h"
#include "system/mailbox.h"
#include "worker/engine/worker_engine.h"

namespace lockstep {

// A worker's side of the cluster protocol, apart from the transport. It outlives streams, and
// keeps its weights from one to the next.
//
// One thread calls attach(), handle() and detach(); the rest is thread-safe. Destruction waits
// for a load in progress, which cannot be interrupted.
class Member {
 public:
  struct Hooks {
    // An engine loads once, so an order for another model or other options takes a new one.
    std::function<Result<std::unique_ptr<WorkerEngine>>()> open_engine;
    std::function<Result<std::filesystem::path>(const LoadOrder&)> locate_model;
  };

  Member(std::string build, std::unique_ptr<WorkerEngine> engine, Hooks hooks);

  // Begins a stream with a Hello. `outbox` must live until detach().
  void attach(Mailbox<WorkerMessage>& outbox);
  void handle(CoordinatorMessage message);
  // Cancels every request: the coordinator replays them.
  void detach();

  // Asks to be dismissed once the requests have ended. False if no coordinator is there to ask,
  // and the worker may go at once.
  bool leave();

  // Set once the process should exit.
  std::optional<Status> outcome() const;
  bool loading() const;

 private:
  void on(Welcome);
  void on(Assign assign);
  void on(Submit submit);
  void on(Cancel cancel);
  void on(Dismiss dismiss);
  void cancel_all();

  void load_until_current();
  Result<EngineInfo> load(const LoadOrder& order);
  void on_report(EngineReport report);
  void on_failure(Error error);

  // These run under mutex_.
  void post(WorkerMessage message);
  void announce_loaded();
  void fail(Error error);

  const Hooks hooks_;
  const Hello hello_;

  // Never held across a call into the engine, which may hold a lock of its own while it reports.
  mutable std::mutex mutex_;
  Mailbox<WorkerMessage>* outbox_ = nullptr;
  bool welcomed_ = false;
  bool leaving_ = false;
  std::optional<Status> outcome_;
  Epoch epoch_ = kNoEpoch;
  std::optional<LoadOrder> order_;  // the latest
  std::optional<EngineInfo> info_;  // set while the engine holds order_
  bool loading_ = false;
  EngineStats stats_;
  // The engine knows requests by ids of our own. A request may come back after a broken stream,
  // and late updates of its cancelled run must not pass for those of the new one.
  RequestId last_local_id_ = 0;
  std::unordered_map<RequestId, RequestId> cluster_ids_;  // by local id
  std::unordered_map<RequestId, RequestId> local_ids_;    // by cluster id

  // The loader's while loading_, and otherwise the stream thread's.
  bool engine_used_ = false;
  std::unique_ptr<WorkerEngine> engine_;
  std::jthread loader_;
};

}  // namespace lockstep
