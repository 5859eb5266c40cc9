#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/matmul_kernels.h"
#include "tests/kernels/cuda/matmul_cases.h"

namespace lockstep {

// A case's random operands on the GPU, and the answer of the reference kernel, which is the generic
// one but for FP8 on Hopper, followed by the epilogue's own kernel.
class MatmulProblem {
 public:
  MatmulProblem(const Queue& queue, const MatmulCase& c);

  // On the first tokens, with outputs full of NaN.
  MatmulTask task(int tokens) const;

  // Whether the task gave the reference's bits, and wrote neither between its rows nor after them.
  testing::AssertionResult solved(const MatmulTask& task) const;

  // Whether a sample of the reference's product is within rounding of one computed in float64.
  testing::AssertionResult reference_is_accurate() const;

 private:
  struct Weight {
    Tensor stored;  // as a checkpoint has it
    Tensor held;
  };

  // Full of NaN, with a spare last row.
  Tensor tensor(DType type, int rows, int columns, RowSpacing spacing = {});
  void fill(Tensor values, uint64_t key) const;
  Weight weight(DType type, int rows, uint64_t key);
  ConstTensor group_inputs(int group) const;
  void multiply(ConstTensor x, ConstTensor weight, int first_output);
  bool same(ConstTensor a, ConstTensor b) const;

  Queue queue_;
  MatmulShape shape_;
  Gating gating_;
  std::vector<Buffer> buffers_;
  Buffer differs_;
  Tensor x_, product_, result_, expected_product_, expected_result_;
  Weight weight_, paired_;
};

}  // namespace lockstep
