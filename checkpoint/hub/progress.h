#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace lockstep {

// Shows one download on standard error: a bar on a terminal, and otherwise a log line at the start
// and every ten seconds.
class DownloadProgress {
 public:
  DownloadProgress(std::string name, int64_t done, int64_t total);
  ~DownloadProgress();
  DownloadProgress(const DownloadProgress&) = delete;
  DownloadProgress& operator=(const DownloadProgress&) = delete;

  void update(int64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  void show();

  const std::string name_;
  const int64_t resumed_at_;
  const int64_t total_;
  const bool on_terminal_;
  const Clock::time_point started_ = Clock::now();
  Clock::time_point shown_ = started_;
  int64_t done_;
};

// "269.1 MB"
std::string readable_size(int64_t bytes);

}  // namespace lockstep
