#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace lockstep {

// Threads that start tasks in the order of their arrival.
class TaskPool {
 public:
  explicit TaskPool(int threads);
  // Runs what is still queued.
  ~TaskPool();

  void post(std::function<void()> task);

  // Returns once no task is queued or running.
  void wait_until_idle();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable idle_;
  std::deque<std::function<void()>> tasks_;
  int unfinished_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace lockstep
