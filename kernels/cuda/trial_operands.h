#pragma once

#include <map>
#include <tuple>

#include "kernels/backend.h"
#include "kernels/cuda/matmul_kernels.h"

namespace lockstep {

// Random operands for the tuner. The second half of each weight row repeats the first, and in every
// other token the second half is the first negated. Those tokens' outputs are then nothing but the
// rounding errors of one order of addition, so rounding to bf16 cannot hide another order.
class TrialOperands {
 public:
  explicit TrialOperands(const Queue& queue) : queue_(queue) {}

  // Makes operands for up to `tokens`, and waits for them. Earlier tasks are void.
  Status pose(const MatmulShape& shape, int tokens);
  bool posed(const MatmulShape& shape, int tokens) const {
    return shape == shape_ && tokens <= x_.rows;
  }

  // Always on the same weights. The two `side`s, 0 and 1, have outputs of their own.
  MatmulTask task(int tokens, int side) const;
  // On weights that have not been read for long enough to have left the L2 cache.
  MatmulTask cold_task(int tokens);

 private:
  // One weight after another.
  struct Copies {
    Buffer memory;
    Tensor all;
    int rows = 0;  // of each
    int next = 0;

    ConstTensor at(int index) const;
  };

  struct Scratch {
    Buffer memory{nullptr, nullptr};
    int64_t bytes = 0;

    Result<Tensor> tensor(DType type, int rows, int columns);
  };

  Status make(const MatmulShape& shape, int tokens);
  Result<Copies*> weights(DType type, int rows, int columns);
  Status fill_pattern(Tensor pattern);

  Queue queue_;
  std::map<std::tuple<DType, int, int>, Copies> weights_;
  Scratch x_memory_, values_memory_, blocks_memory_, product_memory_[2], result_memory_[2];

  MatmulShape shape_;
  Tensor x_, products_[2], results_[2];
  Copies* weight_ = nullptr;
  Copies* paired_ = nullptr;
};

}  // namespace lockstep
