#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/cluster_message.h"

namespace lockstep {

// What a member asks of its engine. They are carried out in order, and each of the first four is
// answered by the event that it names. No LoadWeights or OpenRank is asked while a rank exists.
struct LoadWeights {  // on_loaded()
  LoadOrder order;
};
struct OpenRank {};  // on_opened()
struct StartRank {   // on_started()
  std::vector<std::string> addresses;
};
struct CloseRank {};  // on_closed(). It aborts the rank at once, also during a StartRank.
struct SubmitRequest {
  Request request;
  std::shared_ptr<const TokenBytes> vocabulary;  // the stream's, if it has brought one
};
struct CancelRequest {
  RequestId id = 0;
};

using EngineAction =
    std::variant<LoadWeights, OpenRank, StartRank, CloseRank, SubmitRequest, CancelRequest>;

struct MemberActions {
  std::vector<WorkerMessage> sends;
  std::vector<EngineAction> engine;
  bool hang_up = false;  // the stream is to be closed; the member has let go of it already
};

// Where a worker stands, for its probes.
enum class WorkerPhase : uint8_t {
  kStarting,  // it opens its device, and has no Member yet
  kLooking,   // for its coordinator
  kWaiting,   // a spare of a cluster in which no replica serves
  kSpare,
  kLoading,
  kConnecting,
  kServing,
  kDraining,  // or about to exit for another reason
};

const char* name_of(WorkerPhase phase);

// A worker's side of the cluster protocol, as a state machine: messages and engine events in,
// actions out. It has no clock, thread or socket. It outlives streams, and keeps its weights from
// one to the next.
class Member {
 public:
  // `hello` says who the worker is.
  explicit Member(Hello hello) : hello_(std::move(hello)) {}

  // A stream begins, brings a message, or ends.
  void connect(Instant now);
  void receive(CoordinatorMessage message, Instant now);
  void disconnect();

  // Sends heartbeats, and gives up a silent coordinator. Call it at least once in a
  // kHeartbeatInterval, with or without a stream. `progress` is the rank's, or 0 without one.
  void tick(Instant now, int64_t progress);

  // Asks to be dismissed once the replica's requests have ended. `delay` is as in Leaving.
  void leave(std::chrono::milliseconds delay = {});

  void on_loaded(Result<std::string> fingerprint);
  void on_opened(Result<std::string> address);
  void on_started(Result<EngineInfo> info);
  void on_report(EngineReport report);
  void on_expert_loads(std::vector<LayerLoads> layers);
  void on_rank_failed(Error error);
  void on_closed();

  // What the events since the last call ask for.
  MemberActions take_actions();

  // Set once the process should exit, which it does when its stream has ended.
  const std::optional<Status>& outcome() const { return outcome_; }
  WorkerPhase phase() const;
  const Welcome& terms() const { return terms_; }
  bool loading() const { return stage_ == Stage::kLoading; }
  // Whether the engine has no rank, and nothing to do.
  bool idle() const { return stage_ == Stage::kIdle; }

 private:
  enum class Stage { kIdle, kLoading, kOpening, kOpen, kStarting, kServing, kClosing };

  void on(const Welcome& welcome);
  void on(const Echo& echo) { cluster_serves_ = echo.serving; }
  void on(Assign assign);
  void on(Start start);
  void on(UseVocabulary message) { vocabulary_ = std::move(message.tokens); }
  void on(Submit submit);
  void on(const Cancel& cancel);
  void on(const Release& release);
  void on(const Dismiss& dismiss);

  bool at(Stage stage, Epoch epoch) const;
  void greet();
  void watch_closing(Instant now);
  void advance();
  void abandon();
  void fail(Error error);
  void hang_up();
  void send(WorkerMessage message);

  Hello hello_;  // `holds` is what the engine has loaded, or is loading
  MemberActions actions_;
  std::optional<Status> outcome_;
  bool leaving_ = false;

  bool connected_ = false;
  bool greeted_ = false;
  bool welcomed_ = false;
  bool cluster_serves_ = false;
  Welcome terms_;  // the latest
  std::shared_ptr<const TokenBytes> vocabulary_;
  Instant last_heard_{};
  Instant last_heartbeat_{};

  Stage stage_ = Stage::kIdle;
  std::optional<Assign> assignment_;
  Epoch releasing_ = kNoEpoch;            // the Release to answer once the rank has closed
  std::optional<Instant> closing_since_;  // counted while no coordinator watches
  std::string fingerprint_;
  // Reported while the rank was starting.
  EngineStats early_stats_;
  std::vector<LayerLoads> early_loads_;
};

}  // namespace lockstep
