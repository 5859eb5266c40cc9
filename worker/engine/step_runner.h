#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "worker/engine/load_watch.h"
#include "worker/engine/step_inputs.h"
#include "worker/model/decoder.h"

namespace lockstep {

// Runs step plans on one rank. Once start() has succeeded it allocates no device memory.
class StepRunner {
 public:
  StepRunner(Backend& backend, Communicators communicators, const Decoder& decoder,
             const CacheLayout& layout, Caches caches, StepLimits limits);

  // Takes its buffers, and records the graphs for steps of single tokens.
  Status start(Arena& device, Arena& host);

  // How many steps are worth having in flight.
  int depth() const { return backend_.traits().asynchronous ? kMaxStepsInFlight : 1; }
  int in_flight() const { return static_cast<int>(launched_ - finished_); }

  // finish() calls it.
  void on_expert_loads(LoadWatch::Listener listener) { loads_.listen(std::move(listener)); }

  // `plan` is this rank's attention group's. Every rank of the replica is given the same `shape`.
  void launch(const StepPlan& plan, const StepShape& shape);

  // Waits for the oldest step in flight. It fails if the device or a link has.
  Result<StepResult> finish();

 private:
  // Where a step's results arrive on the host.
  struct Flight {
    TokenId* ids = nullptr;
    DrawScores* scores = nullptr;
    std::vector<std::optional<int>> logprobs;  // one per draw
    bool brings_loads = false;
    std::unique_ptr<Fence> done;
  };

  Status health() const;
  Status record_graphs(bool plain_greedy);
  void compute(const Step& step) const;
  void download(const StepPlan& plan, Flight& flight);

  Backend& backend_;
  Communicators communicators_;
  const Decoder& decoder_;
  Caches caches_;
  StepLimits limits_;

  StepInputs inputs_;
  LoadWatch loads_;
  TokenId* ids_ = nullptr;
  DrawScores* scores_ = nullptr;
  // By Step::plain_greedy, where that matters, and then by tokens.
  std::array<std::map<int, std::function<void()>>, 2> graphs_;
  std::array<Flight, kMaxStepsInFlight> flights_;
  int64_t launched_ = 0;
  int64_t finished_ = 0;
};

}  // namespace lockstep
