#include "kernels/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <chrono>

namespace lockstep {
namespace {

// Long enough to bridge the gap between the ops of a step.
constexpr std::chrono::microseconds kSpinTime{50};

}  // namespace

template <class Ready>
void ThreadPool::Gate::await(const Ready& ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    if (ready()) return;
    hwy::Pause();
  } while (std::chrono::steady_clock::now() < deadline);
  std::unique_lock lock(mutex_);
  ++sleepers_;
  changed_.wait(lock, ready);
  --sleepers_;
}

void ThreadPool::Gate::wake() {
  if (sleepers_ == 0) return;
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) helpers_.emplace_back([this] { help(); });
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  work_.wake();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run_job(const Job& job) {
  if (job.count <= 1 || helpers_.empty()) {
    for (int i = 0; i < job.count; ++i) job.call(job.task, i);
    return;
  }
  job_ = job;
  unfinished_ = job.count;
  unclaimed_ = job.count;
  work_.wake();
  take_tasks();
  done_.await([this] { return unfinished_ == 0; });
}

void ThreadPool::take_tasks() {
  for (int left = unclaimed_; left > 0; left = unclaimed_) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    job_.call(job_.task, job_.count - left);
    if (--unfinished_ == 0) done_.wake();
  }
}

void ThreadPool::help() {
  while (!stopping_) {
    work_.await([this] { return unclaimed_ > 0 || stopping_; });
    take_tasks();
  }
}

}  // namespace lockstep
