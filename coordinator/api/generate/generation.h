#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/api/generate/choice.h"
#include "coordinator/api/generate/generation_plan.h"
#include "coordinator/api/generate/metrics.h"
#include "coordinator/core/dispatcher.h"

namespace lockstep {

struct Usage {
  int64_t prompt_tokens = 0;  // each prompt once, whatever n is
  int64_t cached_tokens = 0;
  int64_t completion_tokens = 0;
};

// What a generation gained since it was last taken.
struct AnswerProgress {
  std::shared_ptr<const GenerationPlan> plan;  // set if there are choices
  std::vector<ChoiceDelta> choices;            // those with news, by index
  Usage usage;                                 // so far
  int64_t entries = 0;                         // roughly, the tokens and alternatives in `choices`
  bool last = false;
  std::optional<Error> error;  // with `last`; it came after what `choices` hold
};

// One client request in flight. Updates gather here until the protocol takes them, so a slow
// client gets fewer and larger pieces and delays nobody. Dropping it cancels it. Thread-safe.
class Generation : public std::enable_shared_from_this<Generation> {
 public:
  // Called from any thread when take() has news, and not again before they are taken. It runs
  // under a lock, so it may only schedule work.
  using Wake = std::function<void()>;

  Generation(Dispatcher& dispatcher, ApiMetrics& metrics, Wake wake, std::string id);
  ~Generation();

  // What the client and the logs know it by.
  const std::string& id() const { return id_; }

  // Submits every choice.
  void begin(GenerationPlan plan);
  // Ends it, unless it has ended.
  void fail(Error error);
  bool ended() const;

  // nullopt: there is no news.
  std::optional<AnswerProgress> take();

 private:
  using Clock = std::chrono::steady_clock;

  struct Slot {
    Choice choice;
    std::optional<RequestId> id;  // while the cluster may hold the request
    std::optional<Clock::time_point> last_token_at;
    bool has_run = false;  // on any replica
    bool prompt_counted = false;
    int cached_tokens = 0;
  };

  bool submit(int index);
  void on_update(int index, RequestUpdate update);

  // These need the lock.
  void absorb(int index, RequestUpdate update);
  void note_run(Slot& slot, int index, Clock::duration ran_for);
  void count_prompt(Slot& slot, int index, int cached_tokens);
  void count_output(Slot& slot, int tokens);
  void end(Outcome outcome);
  void signal();

  Dispatcher& dispatcher_;
  ApiMetrics& metrics_;
  const Wake wake_;
  const std::string id_;
  const Clock::time_point arrival_ = Clock::now();

  mutable std::mutex mutex_;
  std::shared_ptr<const GenerationPlan> plan_;
  Clock::time_point begun_at_;
  std::vector<Slot> slots_;
  std::vector<int> with_news_;  // indices of slots
  int unfinished_ = 0;
  Usage usage_;
  int64_t unsent_entries_ = 0;
  std::optional<Error> error_;
  bool submitted_ = false;  // news wait for this, so that a refusal precedes every token
  bool ended_ = false;
  bool signalled_ = false;
};

}  // namespace lockstep
