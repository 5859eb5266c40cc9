#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/engine.h"
#include "worker/metrics/step_record.h"

namespace lockstep {

// Something that was settled when a rank started, such as its transport or a kernel.
struct PlannedChoice {
  std::string subject;
  std::string choice;
};

// What a worker's /metrics shows. Totals run on from one replica to the next. Thread-safe.
class WorkerMetrics {
 public:
  WorkerMetrics();
  ~WorkerMetrics();

  // `times_links` is false for a device whose exchanges the host cannot time.
  void set_device(const DeviceInfo& device, bool times_links);
  void set_weight_bytes(int64_t bytes);

  void begin_serving(const EngineInfo& info, std::vector<PlannedChoice> choices);
  void end_serving();

  void count_step(const StepRecord& step);
  void count_expert_bytes(int64_t bytes);

  // Prometheus's text format.
  std::string render() const;

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace lockstep
