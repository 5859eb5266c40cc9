#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace lockstep {

// Carries values from any threads to one, which takes all that have gathered at once. Posting
// never blocks, so whoever posts must bound how much.
template <class T>
class Mailbox {
 public:
  // Dropped once closed.
  void post(T value) {
    {
      const std::lock_guard lock(mutex_);
      if (closed_) return;
      values_.push_back(std::move(value));
    }
    changed_.notify_one();
  }

  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_one();
  }

  // Empty if nothing came within `patience`, and unset once closed.
  std::optional<std::vector<T>> take(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, patience, [&] { return closed_ || !values_.empty(); });
    if (closed_) return std::nullopt;
    return std::exchange(values_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<T> values_;
  bool closed_ = false;
};

}  // namespace lockstep
