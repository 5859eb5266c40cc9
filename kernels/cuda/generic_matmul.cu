// The GPU's matmul rule at its plainest: a warp per tile, straight from global memory. Weights are
// the instruction's 16-row operand and tokens its 8-column one.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matmul_kernels.h"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/values.cuh"
#include "kernels/packed_layout.h"

namespace lockstep {
namespace {

constexpr int kRows = 16;
constexpr int kTokens = 8;

// With zeros outside the matrix.
__device__ __noinline__ uint32_t bits_at(const ConstTensor& matrix, int row, int k) {
  if (row >= matrix.rows || k >= matrix.columns) return 0;
  return is_blocked(matrix.dtype) ? pack(packed_value(matrix, row, k), 0)
                                  : matrix.row<uint16_t>(row)[k];
}

__device__ uint32_t pair_at(const ConstTensor& matrix, int row, int k) {
  if (is_blocked(matrix.dtype) || row >= matrix.rows || k + 1 >= matrix.columns) {
    return bits_at(matrix, row, k) | bits_at(matrix, row, k + 1) << 16;
  }
  const uint16_t* const values = matrix.row<uint16_t>(row);
  return values[k] | uint32_t{values[k + 1]} << 16;
}

__global__ void __launch_bounds__(kWarp)
    generic_matmul(const __grid_constant__ Matmul op, int segment_length) {
  begin_kernel();
  const int row = blockIdx.x * kRows + threadIdx.x / 4;
  for (int first = blockIdx.y * kTokens; first < op.x.rows; first += gridDim.y * kTokens) {
    const int token = first + threadIdx.x / 4;
    float total[4] = {};
    for (int begin = 0; begin < op.x.columns; begin += segment_length) {
      float sums[4] = {};
      for (int step = begin; step < min(begin + segment_length, op.x.columns); step += kMmaDepth) {
        const int k = step + threadIdx.x % 4 * 2;
        const uint32_t weights[4] = {pair_at(op.weight, row, k), pair_at(op.weight, row + 8, k),
                                     pair_at(op.weight, row, k + 8),
                                     pair_at(op.weight, row + 8, k + 8)};
        ptx::mma(sums, weights, pair_at(op.x, token, k), pair_at(op.x, token, k + 8));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        total[i] = segment_length < op.x.columns ? total[i] + sums[i] : sums[i];
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int output = row + i / 2 * 8;
      const int out_token = first + threadIdx.x % 4 * 2 + i % 2;
      if (output < op.out.columns && out_token < op.out.rows) {
        store_element(op.out, out_token, output, total[i]);
      }
    }
  }
}

}  // namespace

cudaError_t enqueue_generic(const Queue& queue, const Matmul& op) {
  LS_CHECK(!op.paired && op.groups == 1);
  const dim3 blocks(ceil_div(op.weight.rows, kRows), min(ceil_div(op.x.rows, kTokens), 65535));
  return launch(queue, generic_matmul, {blocks, kWarp}, op, input_segment_length(shape_of(op)));
}

}  // namespace lockstep
