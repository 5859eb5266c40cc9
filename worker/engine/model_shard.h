#pragma once

#include <memory>
#include <optional>

#include "base/engine.h"
#include "worker/engine/cache_budget.h"
#include "worker/engine/step_runner.h"
#include "worker/schedule/scheduler.h"

namespace lockstep {

// Everything that one rank holds for a model: weights, caches and scratch, all taken at start-up.
class ModelShard {
 public:
  // The backend and the communicator must outlive the result.
  static Result<std::unique_ptr<ModelShard>> load(const ModelSpec& spec, WeightSource& source,
                                                  const EngineOptions& options, Backend& backend,
                                                  Communicator& communicator);

  // Waits for queued work, which may be using the memory.
  ~ModelShard();

  StepRunner& runner() { return *runner_; }
  EngineInfo info() const;
  SchedulerOptions scheduler_options() const;

 private:
  ModelShard(const ModelSpec& spec, const EngineOptions& options, Backend& backend);

  Status load_decoder(WeightSource& source, Communicator& communicator);
  Status size_caches(int64_t free_at_start);
  Status start_runner();

  ModelSpec spec_;
  EngineOptions options_;
  Backend& backend_;
  int max_tokens_;
  int logit_rows_;
  Arena weights_, scratch_, caches_, host_;
  CacheLayout cache_layout_;
  CacheBudget budget_;
  std::optional<Decoder> decoder_;
  std::optional<StepRunner> runner_;
};

}  // namespace lockstep
