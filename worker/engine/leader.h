#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <variant>
#include <vector>

#include "worker/engine/followers.h"
#include "worker/engine/grammar_loader.h"
#include "worker/engine/request_journal.h"
#include "worker/engine/step_runner.h"
#include "worker/schedule/replica_scheduler.h"

namespace lockstep {

// Rank 0's step loop. It plans the next step while the device runs this one, for every attention
// group of the replica.
class Leader {
 public:
  // `groups` has an entry for each attention group. `mesh` is null in a replica of one. `progress`
  // is as in Rank.
  Leader(const std::vector<SchedulerOptions>& groups, StepRunner& runner, Mesh* mesh,
         std::atomic<int64_t>& progress);

  // Until stop(), or a failure.
  Status run(const std::function<void(EngineReport)>& on_report);

  // Thread-safe. They take effect in order, before the next step is planned, except that a request
  // waits aside until its grammar is ready. `vocabulary` is as in Rank.
  void submit(Request request, std::shared_ptr<const TokenBytes> vocabulary = nullptr) {
    post(Arrival{std::move(request), std::move(vocabulary), RequestJournal::Clock::now()});
  }
  void cancel(RequestId id) { post(id); }
  void stop() { post(Stop{}); }

 private:
  struct Arrival {
    Request request;
    std::shared_ptr<const TokenBytes> vocabulary;
    RequestJournal::Clock::time_point time;
  };
  struct Wake {};
  struct Stop {};
  using Message = std::variant<Arrival, RequestId, Wake, Stop>;

  void post(Message message);
  std::vector<Message> take_messages(bool wait);
  // False on a Stop.
  bool receive(std::vector<Message> messages, std::vector<RequestUpdate>& updates);
  Status admit(Arrival arrival);
  Status admit(GrammarLoader::Outcome outcome);
  Status launch(const ReplicaStep& step);
  // Lets the only step in flight draw, if it waits for masks.
  Status supply_masks();
  // Leaves the oldest step's results in results_.
  Status retire();
  Status pulse();
  // False if there was nothing to do.
  Result<bool> advance(std::vector<RequestUpdate>& updates);

  ReplicaScheduler scheduler_;
  RequestJournal journal_;
  StepRunner& runner_;
  Followers followers_;
  std::atomic<int64_t>& progress_;
  std::chrono::steady_clock::time_point last_launch_;
  std::vector<StepResult> results_;  // one for each attention group
  bool owes_masks_ = false;          // to the newest step

  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<Message> inbox_;
  GrammarLoader grammars_;  // last, as its thread posts
};

}  // namespace lockstep
