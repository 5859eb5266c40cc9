#pragma once

#include <condition_variable>
#include <mutex>

#include "tests/worker/engine/small_model.h"
#include "worker/engine/engine.h"

namespace lockstep {

using Answers = std::map<RequestId, Answer>;

// Gathers what a replica reports, from any thread.
class Audience {
 public:
  Rank::Listener listener();

  // Forgets the answers and any failure, but not the loads.
  void clear();

  // Waits until this many requests have ended since clear(). Throws if a rank fails.
  Answers await(size_t requests);

  // Waits until the loads add up to `choices`, or for long. Returns each expert's tokens, by layer.
  std::map<int, std::map<int, int64_t>> await_loads(int64_t choices);

  EngineStats stats();

 private:
  void note(const EngineReport& report);
  void note(const std::vector<LayerLoads>& layers, int listener);

  std::mutex mutex_;
  std::condition_variable changed_;
  Answers answers_;
  size_t ended_ = 0;
  EngineStats stats_;
  std::optional<Error> failure_;
  int listeners_ = 0;
  std::map<int, std::vector<LayerLoads>> loads_;  // the latest from each listener
};

// A whole replica: the production ranks, as threads of one process, over the ucx transport.
class LocalReplica {
 public:
  LocalReplica(const std::string& device, Parallelism parallelism,
               EngineOptions options = small_options(), const std::vector<int>& shares = {},
               const ModelSpec& spec = small_spec());

  // Begins a new epoch on the same weights.
  void form();

  Answers serve(const std::vector<Request>& requests,
                const std::shared_ptr<const TokenBytes>& vocabulary = nullptr);

 private:
  std::vector<std::unique_ptr<Backend>> backends_;
  std::vector<LoadedModel> models_;

 public:
  Audience audience;
  std::vector<WorkerMetrics> metrics;        // of each rank
  std::vector<std::unique_ptr<Rank>> ranks;  // last, as they use all of the above
};

}  // namespace lockstep
