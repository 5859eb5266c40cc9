#pragma once

#include <cmath>
#include <vector>

#include "kernels/tensor.h"

namespace lockstep::cpu {

// Attention of some queries over keys that come a piece at a time. A query's bits depend only on
// the pieces that it is given, and on their order.
class RunningAttention {
 public:
  // Forgets the last queries. `q` is float32 or bf16, and is copied.
  void start(ConstTensor q, float scale);

  // Those queries see all of these keys. Keys and values are float32 or bf16.
  void add(Range queries, ConstTensor keys, ConstTensor values);

  // Writes a row for each query, in the type of `out`. One that saw no key gets zeros.
  void finish(Tensor out);

  // In base 2.
  float log_sum_exp(int query) const {
    return softmaxes_[query].best + std::log2(softmaxes_[query].total);
  }

 private:
  struct Softmax {
    float best = -INFINITY;
    float total = 0;
  };

  void weigh(int64_t query, float* scores, int count);

  int width_ = 0;
  float scale_ = 1;  // to base 2
  std::vector<float> q_, sums_, scores_;
  std::vector<Softmax> softmaxes_;
};

}  // namespace lockstep::cpu
