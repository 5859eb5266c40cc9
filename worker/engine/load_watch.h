#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "base/engine.h"
#include "worker/model/arena.h"
#include "worker/model/expert_counters.h"

namespace lockstep {

// Brings a rank's expert loads to the host. A copy rides at the end of a step, and is read when
// that step finishes, so nothing ever waits for one.
class LoadWatch {
 public:
  using Listener = std::function<void(std::vector<LayerLoads>)>;

  LoadWatch(Backend& backend, ExpertCounters counters)
      : backend_(backend), counters_(std::move(counters)) {}

  Status allocate(Arena& host);

  // It hears of changed loads, at most once in each kIdlePulse. Without one nothing is copied.
  void listen(Listener listener) { listener_ = std::move(listener); }

  // Call it after queueing each step, an empty one too. True if it queued a copy.
  bool queue_copy(bool step_has_tokens);

  // Call it once that copy has arrived.
  void read_copy();

 private:
  Backend& backend_;
  ExpertCounters counters_;
  Listener listener_;

  ExpertLoad* copy_ = nullptr;  // null in a dense model
  std::vector<ExpertLoad> reported_;
  bool stale_ = false;  // a step with tokens has been queued since the last copy
  bool copying_ = false;
  std::chrono::steady_clock::time_point next_copy_;
};

}  // namespace lockstep
