#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace lockstep {

// Runs the tasks of one job at a time. The caller takes tasks too, and waits only for tasks that
// have begun, so a helper that gets no processor delays nobody.
class ThreadPool {
 public:
  // `threads` counts the caller.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(helpers_.size()) + 1; }

  // Calls task(0) to task(count - 1), starting them in that order, and returns when all have ended.
  template <class Task>
  void run(int count, const Task& task) {
    run_job({count, &task, [](const void* f, int i) { (*static_cast<const Task*>(f))(i); }});
  }

 private:
  struct Job {
    int count = 0;
    const void* task = nullptr;
    void (*call)(const void* task, int index) = nullptr;
  };

  // Where threads wait for a change in atomics: spinning briefly, then asleep.
  class Gate {
   public:
    template <class Ready>
    void await(const Ready& ready);
    void wake();

   private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  void run_job(const Job& job);
  void take_tasks();
  void help();

  Job job_;  // read only while holding a task, which keeps it from being replaced
  alignas(64) std::atomic<int> unclaimed_ = 0;
  alignas(64) std::atomic<int> unfinished_ = 0;
  std::atomic<bool> stopping_ = false;
  Gate work_;
  Gate done_;
  std::vector<std::thread> helpers_;
};

}  // namespace lockstep
