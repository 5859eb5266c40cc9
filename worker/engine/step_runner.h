#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "worker/engine/step_inputs.h"
#include "worker/model/decoder.h"

namespace lockstep {

// Runs step plans on one rank. Once start() has succeeded it allocates no device memory.
class StepRunner {
 public:
  StepRunner(Backend& backend, Communicator& communicator, const Decoder& decoder,
             const CacheLayout& layout, Caches caches, StepLimits limits);

  // Takes its buffers, and records the graphs for steps of single tokens.
  Status start(Arena& device, Arena& host);

  // How many steps are worth having in flight.
  int depth() const { return backend_.traits().asynchronous ? kMaxStepsInFlight : 1; }
  int in_flight() const { return static_cast<int>(launched_ - finished_); }
  // The id of the plan that finish() would wait for.
  uint64_t oldest_step() const { return flights_[finished_ % kMaxStepsInFlight].step; }

  void launch(const StepPlan& plan);

  // Waits for the oldest step in flight. It fails if the device or a link has.
  Result<StepResult> finish();

 private:
  // Where a step's results arrive on the host.
  struct Flight {
    uint64_t step = 0;
    TokenId* ids = nullptr;
    DrawScores* scores = nullptr;
    std::vector<std::optional<int>> logprobs;  // one per draw
    std::unique_ptr<Fence> done;
  };

  Status record_graphs(bool plain_greedy);
  void compute(const Step& step) const;
  void download(const StepPlan& plan, Flight& flight);

  Backend& backend_;
  Communicator& communicator_;
  const Decoder& decoder_;
  Caches caches_;
  StepLimits limits_;

  StepInputs inputs_;
  TokenId* ids_ = nullptr;
  DrawScores* scores_ = nullptr;
  // By Step::plain_greedy, where that matters, and then by tokens.
  std::array<std::map<int, std::function<void()>>, 2> graphs_;
  std::array<Flight, kMaxStepsInFlight> flights_;
  int64_t launched_ = 0;
  int64_t finished_ = 0;
};

}  // namespace lockstep
