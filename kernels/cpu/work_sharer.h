#pragma once

#include <algorithm>

#include "kernels/cpu/thread_pool.h"
#include "kernels/tensor.h"

namespace lockstep::cpu {

// Cuts an op's work into tasks for a pool of threads.
class WorkSharer {
 public:
  explicit WorkSharer(int threads) : pool_(threads) {}

  ThreadPool& pool() { return pool_; }

  // Spreads [0, count) over the threads in multiples of `grain`. An index costs `cost` elements.
  template <class Work>
  void each_range(int64_t count, int64_t cost, int grain, const Work& work) {
    const int64_t worthwhile = ceil_div(int64_t{kTaskElements}, std::max<int64_t>(cost, 1));
    const int64_t tasks_per_thread = std::clamp<int64_t>(
        count * cost / pool_.threads() / kLongTaskElements, 1, kMostTasksPerThread);
    const int64_t share = ceil_div(count, pool_.threads() * tasks_per_thread);
    const int64_t size = round_up(std::max(worthwhile, share), grain);
    pool_.run(static_cast<int>(ceil_div(count, size)),
              [&](int task) { work(Range{task * size, std::min(count, (task + 1) * size)}); });
  }

  template <class Op>
  void each_row(const Op& op, ConstTensor tensor, void (*kernel)(const Op&, int)) {
    each_range(tensor.rows, tensor.columns, 1, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) kernel(op, static_cast<int>(row));
    });
  }

 private:
  // Less work than this, in elements, costs more to hand to another thread than to do.
  static constexpr int kTaskElements = 16 * 1024;
  // A thread gets several tasks, so that if it is held up the others can take its share. But a task
  // starts with nothing fetched ahead, so a share is only cut into long ones.
  static constexpr int kMostTasksPerThread = 8;
  static constexpr int kLongTaskElements = 512 * 1024;

  ThreadPool pool_;
};

}  // namespace lockstep::cpu
