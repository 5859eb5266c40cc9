#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/request.h"
#include "worker/schedule/step_plan.h"

namespace lockstep {

// Follows a leader's requests in time, which its scheduler knows nothing of. It logs what becomes
// of each, under its `log_id`.
class RequestJournal {
 public:
  using Clock = std::chrono::steady_clock;

  // What is still open ends with the replica.
  ~RequestJournal();

  void arrived(const Request& request, Clock::time_point when);
  void launched(const BatchChanges& changes, Clock::time_point when);
  void cancelled(RequestId id);

  // Call it with updates as they leave. It sets `ran_for` on each request's first.
  void report(std::span<RequestUpdate> updates);

 private:
  struct Entry {
    std::string log_id;
    Clock::time_point arrival;
    std::optional<Clock::time_point> start;
    bool reported = false;
    int64_t generated = 0;
    int preemptions = 0;
  };
  using Entries = std::unordered_map<RequestId, Entry>;

  void close(Entries::iterator open, std::string_view ending);

  Entries entries_;
};

}  // namespace lockstep
