// CombineExperts, alone and as the start of a norm. Both have a block for each token.

#include "kernels/cuda/expert_kernels.h"
#include "kernels/cuda/norm.cuh"

namespace lockstep {
namespace {

// Already rounded. A thread loads kAtOnce outputs before it adds any, and does so whether or not
// their choices have an expert, so that no load waits for another.
template <int kAtOnce>
__device__ Octet combined(const CombineExperts& op, int column) {
  const int left = op.out.columns - column;
  const int chosen = op.choices.chosen;
  const uint4 shared =
      op.shared ? load_octet_bits(op.shared.row<bf16>(blockIdx.x) + column, left) : uint4{};
  Octet total = {};
#pragma unroll 1
  for (int first = 0; first < chosen; first += kAtOnce) {
    ExpertChoice choices[kAtOnce];
    uint4 outputs[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int index = blockIdx.x * chosen + first + i;
      const int row = first + i >= chosen ? -1 : op.rows ? op.rows[index] : index;
      if (row < 0 || row >= op.outputs.rows) continue;
      choices[i] = op.choices.of(blockIdx.x)[first + i];
      outputs[i] = load_octet_bits(op.outputs.row<bf16>(row) + column, left);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (choices[i].expert < 0) continue;
      Octet output = widen(outputs[i]);
#pragma unroll
      for (int j = 0; j < Octet::kSize; ++j)
        total[j] = fmaf(choices[i].weight, output[j], total[j]);
    }
  }
  return rounded_sum(total, widen(shared));
}

constexpr int kFewThreads = 512;  // which have the registers for eight outputs each

__global__ void __launch_bounds__(kFewThreads) combine(const __grid_constant__ CombineExperts op) {
  begin_kernel();
  const int columns = op.out.columns;
  for (int column = threadIdx.x * Octet::kSize; column < columns;
       column += blockDim.x * Octet::kSize) {
    store_octet(op.out.row<bf16>(blockIdx.x) + column, columns - column, combined<8>(op, column));
  }
}

template <int kThreads>
__global__ void __launch_bounds__(kThreads) combine_norm(const __grid_constant__ CombineNorm op) {
  normalize_row(op.norm, [&](int column) {
    return combined < kThreads == kFewThreads ? 8 : 2 > (op.combine, column);
  });
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const CombineExperts& op) {
  const int threads = std::min(norm_threads(op.out.columns), kFewThreads);
  return launch(queue, combine, {dim3(op.out.rows), threads}, op);
}

cudaError_t enqueue(const Queue& queue, const CombineNorm& op) {
  const int threads = norm_threads(op.norm.out.columns);
  return launch(queue,
                threads <= kFewThreads ? combine_norm<kFewThreads> : combine_norm<kMaxNormThreads>,
                {dim3(op.norm.out.rows), threads}, op);
}

}  // namespace lockstep
