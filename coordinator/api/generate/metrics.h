#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "coordinator/core/dispatcher.h"

namespace lockstep {

enum class Outcome { kCompleted, kCancelled, kInvalid, kRefused, kFailed };

const char* name_of(Outcome outcome);

// Since the start, for the status page. Each is also a series of /metrics.
struct TrafficTotals {
  struct Waits {
    int64_t count = 0;
    double seconds = 0;
  };
  int64_t prompt_tokens = 0;
  int64_t generated_tokens = 0;
  Waits first_token;
  Waits next_token;
};

struct MetricsOptions {
  bool vllm_names = false;            // adds the gauges that inference gateways read
  std::function<std::string()> more;  // optional: further families, in the text format
};

// What /metrics shows. Every series exists from the start. Thread-safe.
class ApiMetrics {
 public:
  using Seconds = std::chrono::duration<double>;

  ApiMetrics(std::string model_name, MetricsOptions options);
  ~ApiMetrics();

  void count_request(Outcome outcome, Seconds duration);
  void count_prompt_tokens(int64_t tokens);
  void count_cached_tokens(int64_t tokens);
  void count_generated_tokens(int64_t tokens);
  void time_queue(Seconds wait);
  void time_first_token(Seconds wait);
  void time_next_token(Seconds wait);

  TrafficTotals totals() const;

  // Prometheus's text format.
  std::string render(const ClusterView& cluster, std::span<const LayerTotals> experts,
                     int open_requests) const;

 private:
  struct Series;
  const std::string model_name_;
  const MetricsOptions options_;
  std::unique_ptr<Series> series_;
};

}  // namespace lockstep
