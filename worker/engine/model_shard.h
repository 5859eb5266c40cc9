#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "worker/engine/cache_budget.h"
#include "worker/engine/loaded_model.h"
#include "worker/engine/step_runner.h"
#include "worker/schedule/scheduler.h"

namespace lockstep {

// What one rank adds to its weights in order to run steps: caches, scratch and graphs, all taken
// at start-up.
class ModelShard {
 public:
  // Turns what this rank can hold into what it is to hold, given the other ranks.
  using Agree = std::function<Result<CacheBudget>(CacheBudget)>;

  // The model, the backend and the communicators must outlive the result.
  static Result<std::unique_ptr<ModelShard>> start(const LoadedModel& model, Backend& backend,
                                                   Communicators communicators,
                                                   const Agree& agree = {});

  // Waits for queued work, which may be using the memory.
  ~ModelShard();

  StepRunner& runner() { return *runner_; }
  // Call it before on_expert_loads() and the first step. `metrics` outlives this.
  void report_to(WorkerMetrics& metrics) { meter_.report_to(metrics); }
  // As in Rank::Listener. The runner calls it as it finishes a step.
  void on_expert_loads(LoadWatch::Listener listener);
  EngineInfo info() const;
  SchedulerOptions scheduler_options() const;

 private:
  ModelShard(const LoadedModel& model, Backend& backend, Communicators communicators);

  DType cache_dtype() const;
  Result<CacheBudget> size_caches() const;
  Status start_runner();

  const LoadedModel& model_;
  Backend& backend_;
  Arena scratch_, caches_, host_;
  StepMeter meter_;
  Decoder decoder_;
  CacheBudget budget_;
  std::optional<StepRunner> runner_;
};

}  // namespace lockstep
