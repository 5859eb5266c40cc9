// CombineExperts, alone and as the start of a norm. Both have a block for each token.

#include "kernels/cuda/expert_kernels.h"
#include "kernels/cuda/norm.cuh"

namespace lockstep {
namespace {

// Already rounded. A thread loads kAtOnce outputs before it adds any, and does so whether or not
// their choices have an expert, so that no load waits for another. With kWhole there is no branch
// between the loads either: every row is whole octets, and starts on 16 bytes.
template <int kAtOnce, bool kWhole>
__device__ Octet combined(const CombineExperts& op, int column) {
  if (column >= op.out.columns) return {};
  const auto load = [&](const ConstTensor& tensor, int row) {
    const bf16* const at = tensor.row<bf16>(row) + column;
    return kWhole ? *reinterpret_cast<const uint4*>(at)
                  : load_octet_bits(at, tensor.columns - column);
  };
  const int chosen = op.choices.chosen;
  const uint4 shared = op.shared ? load(op.shared, blockIdx.x) : uint4{};
  Octet total = {};
#pragma unroll 1
  for (int first = 0; first < chosen; first += kAtOnce) {
    int rows[kAtOnce];
    ExpertChoice choices[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int slot = min(first + i, chosen - 1);
      rows[i] = blockIdx.x * chosen + slot;
      choices[i] = op.choices.of(blockIdx.x)[slot];
    }
    if (op.rows) {
#pragma unroll
      for (int& row : rows) row = op.rows[row];
    }
    bool exists[kAtOnce];
    uint4 outputs[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      exists[i] = first + i < chosen && rows[i] >= 0 && rows[i] < op.outputs.rows;
      outputs[i] = exists[i] ? load(op.outputs, rows[i]) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (!exists[i] || choices[i].expert < 0) continue;
      Octet output = widen(outputs[i]);
#pragma unroll
      for (int j = 0; j < Octet::kSize; ++j)
        total[j] = fmaf(choices[i].weight, output[j], total[j]);
    }
  }
  return rounded_sum(total, widen(shared));
}

bool has_whole_octets(const CombineExperts& op) {
  return op.out.columns % Octet::kSize == 0 && rows_aligned(op.outputs, 16) &&
         rows_aligned(op.shared, 16);
}

constexpr int kFewThreads = 512;  // which have the registers for eight outputs each

template <bool kWhole>
__global__ void __launch_bounds__(kFewThreads) combine(const __grid_constant__ CombineExperts op) {
  begin_kernel();
  const int columns = op.out.columns;
  for (int column = threadIdx.x * Octet::kSize; column < columns;
       column += blockDim.x * Octet::kSize) {
    store_octet(op.out.row<bf16>(blockIdx.x) + column, columns - column,
                combined<(kWhole ? 8 : 2), kWhole>(op, column));
  }
}

template <int kThreads>
__global__ void __launch_bounds__(kThreads) combine_norm(const __grid_constant__ CombineNorm op) {
  normalize_row(op.norm, [&](int column) {
    return combined<(kThreads == kFewThreads ? 8 : 2), true>(op.combine, column);
  });
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const CombineExperts& op) {
  const int threads = std::min(norm_threads(op.out.columns), kFewThreads);
  return launch(queue, has_whole_octets(op) ? combine<true> : combine<false>,
                {dim3(op.out.rows), threads}, op);
}

cudaError_t enqueue(const Queue& queue, const CombineNorm& op) {
  if (!has_whole_octets(op.combine)) {
    const cudaError_t error = enqueue(queue, op.combine);
    return error ? error : enqueue(queue, op.norm);
  }
  const int threads = norm_threads(op.norm.out.columns);
  return launch(queue,
                threads <= kFewThreads ? combine_norm<kFewThreads> : combine_norm<kMaxNormThreads>,
                {dim3(op.norm.out.rows), threads}, op);
}

}  // namespace lockstep
