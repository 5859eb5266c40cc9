#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "coordinator/core/dispatcher.h"

namespace lockstep {

enum class Outcome { kCompleted, kCancelled, kInvalid, kRefused, kFailed };

// What /metrics shows. Every series exists from the start. Thread-safe.
class ApiMetrics {
 public:
  using Seconds = std::chrono::duration<double>;

  ApiMetrics();
  ~ApiMetrics();

  void count_request(Outcome outcome, Seconds duration);
  void count_prompt_tokens(int64_t tokens);
  void count_cached_tokens(int64_t tokens);
  void count_generated_tokens(int64_t tokens);
  void time_first_token(Seconds wait);
  void time_next_token(Seconds wait);

  // Prometheus's text format.
  std::string render(const ClusterView& cluster, std::span<const LayerTotals> experts,
                     int open_requests) const;

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace lockstep
