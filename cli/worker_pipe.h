#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "worker/member/member.h"

// How a worker that is a child process keeps its parent informed, in place of a port of its own.

namespace lockstep {

struct WorkerNews {
  WorkerPhase phase = WorkerPhase::kStarting;
  std::chrono::milliseconds heartbeat_timeout = Welcome{}.heartbeat_timeout;
  std::string metrics;  // Prometheus's text, which has no NUL
};

// Writes when the phase has changed, once in each kHeartbeatInterval, and as it is destroyed.
class NewsWriter {
 public:
  struct Sources {
    std::function<WorkerPhase()> phase;
    std::function<WorkerNews()> news;
  };

  // The sources are called on a thread of its own.
  NewsWriter(int pipe, Sources sources);

 private:
  std::jthread thread_;
};

class NewsReader {
 public:
  // Owns `pipe`, and makes it non-blocking.
  explicit NewsReader(int pipe);
  NewsReader(const NewsReader&) = delete;
  NewsReader& operator=(const NewsReader&) = delete;
  ~NewsReader();

  // The latest that has arrived whole since the last call.
  std::optional<WorkerNews> take();

 private:
  const int pipe_;
  std::string unread_;
};

}  // namespace lockstep
