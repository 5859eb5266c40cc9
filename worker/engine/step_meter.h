#pragma once

#include <array>
#include <chrono>
#include <span>
#include <vector>

#include "worker/engine/cache_reads.h"
#include "worker/engine/link_meter.h"
#include "worker/engine/loaded_model.h"
#include "worker/engine/step_inputs.h"
#include "worker/metrics/worker_metrics.h"

namespace lockstep {

// Measures one rank's steps from what the host knows anyway: it never touches the device.
class StepMeter {
 public:
  // The model and the links outlive it.
  StepMeter(const LoadedModel& model, DType cache, Communicators links, bool synchronous);

  LinkMeter& links() { return links_; }

  // Until this call nothing is reported. `metrics` outlives it.
  void report_to(WorkerMetrics& metrics) { metrics_ = &metrics; }
  bool reports() const { return metrics_ != nullptr; }

  // These three are about the newest step, in this order.
  void begin(const StepPlan& plan, const StepShape& shape);
  void replayed(const LinkUses& graph);
  void queued();

  // The oldest step's results have arrived.
  void finished();

  // Takes the rank's totals.
  void note_expert_loads(std::span<const LayerLoads> layers);

 private:
  using Clock = std::chrono::steady_clock;

  struct Pending {
    StepRecord record;
    Clock::time_point launched;
    bool pulse = false;  // no group has a token
  };

  Pending& newest() { return pending_[(begun_ - 1) % kMaxStepsInFlight]; }

  const LoadedModel& model_;
  LinkMeter links_;
  WorkerMetrics* metrics_ = nullptr;

  int64_t block_bytes_ = 0;  // of every matrix that each token passes through
  int64_t head_bytes_ = 0;
  CacheReads cache_reads_;

  std::array<Pending, kMaxStepsInFlight> pending_;
  int64_t begun_ = 0;
  int64_t finished_ = 0;
  Clock::time_point last_finish_;
  int64_t expert_bytes_ = 0;  // reported so far
};

}  // namespace lockstep
