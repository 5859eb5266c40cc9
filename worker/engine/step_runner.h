#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "worker/engine/load_watch.h"
#include "worker/engine/rule_inputs.h"
#include "worker/engine/step_inputs.h"
#include "worker/engine/step_meter.h"
#include "worker/model/decoder.h"

namespace lockstep {

// Runs step plans on one rank. Once start() has succeeded it allocates no device memory.
class StepRunner {
 public:
  // `decoder` uses the meter's communicators.
  StepRunner(Backend& backend, StepMeter& meter, const Decoder& decoder, const CacheLayout& layout,
             Caches caches, StepLimits limits);

  // Takes its buffers, and records the graphs for steps that only decode.
  Status start(Arena& device, Arena& host);

  bool has_graphs() const { return backend_.traits().asynchronous && decoder_.can_record(); }

  // How many steps are worth having in flight. With a predictor, a step needs the proposals of the
  // one before it, and there may be just one.
  int depth() const {
    return backend_.traits().asynchronous && !decoder_.predicts() ? kMaxStepsInFlight : 1;
  }
  int in_flight() const { return static_cast<int>(launched_ - finished_); }

  // finish() calls it.
  void on_expert_loads(LoadWatch::Listener listener) { loads_.listen(std::move(listener)); }

  // `plan` is this rank's attention group's. Every rank of the replica is given the same `shape`.
  // A plan with masks is queued only as far as its logits.
  void launch(const StepPlan& plan, const StepShape& shape);

  // Whether the newest step is such a one. Until draw() has queued the rest of it, no other step
  // may be launched, and only the one before it may be finished.
  bool awaits_masks() const { return undrawn_.has_value(); }
  void draw(std::span<const uint32_t> masks);

  // Waits for the oldest step in flight. It fails if the device or a link has.
  // A predictor is queued only here. Its exchanges span the attention groups and may block the
  // host, so it must not start until the leader has given every group its masks.
  Result<StepResult> finish();

 private:
  // How far a step goes at once, and so what its graph holds.
  enum class Ending { kElection, kSample, kLogits };

  // Where a step's results arrive on the host.
  struct Flight {
    TokenId* ids = nullptr;
    DrawScores* scores = nullptr;
    TokenId* proposals = nullptr;
    std::vector<std::optional<int>> logprobs;  // one per draw
    bool has_tokens = false;                   // in any group
    bool brings_loads = false;
    std::unique_ptr<Fence> done;
  };

  struct Graph {
    std::function<void()> replay;
    LinkUses links{};  // of one replay
  };

  struct StepGraphs {
    Graph model, predictor;
  };

  // The part of the newest step that follows its draws.
  struct Proposing {
    Step step;
    const Graph* graph = nullptr;
  };

  static Ending ending_of(const StepPlan& plan);
  int newest_turn() const { return static_cast<int>((launched_ - 1) % kMaxStepsInFlight); }
  Status health() const;
  Status record_graphs(Ending ending, int drafts);
  Result<Graph> record(std::function<void()> work);
  void replay(const Graph& graph);
  Step queue_step(const StepPlan& plan, const StepShape& shape, Ending ending);
  void compute(const Step& step, Ending ending) const;
  void propose(const Step& step) const { decoder_.propose(step, caches_, ids_, proposals_); }
  void download(Flight& flight);

  Backend& backend_;
  StepMeter& meter_;
  Communicators communicators_;
  const Decoder& decoder_;
  Caches caches_;
  StepLimits limits_;

  StepInputs inputs_;
  RuleInputs rules_;
  LoadWatch loads_;
  TokenId* ids_ = nullptr;
  DrawScores* scores_ = nullptr;
  TokenId* proposals_ = nullptr;
  // For steps of single tokens, and for those that also have drafts; by ending, and then by tokens.
  std::map<Ending, std::map<int, StepGraphs>> graphs_, drafted_graphs_;
  std::optional<Step> undrawn_;
  std::optional<Proposing> unproposed_;
  std::array<Flight, kMaxStepsInFlight> flights_;
  int64_t launched_ = 0;
  int64_t finished_ = 0;
};

}  // namespace lockstep
