#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matmul_finish.h"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/values.cuh"
#include "kernels/sampling_rule.h"

namespace lockstep {
namespace {

constexpr int kKeyThreads = 1024;
constexpr int kSumThreads = 64;

// A block per token.
__global__ void __launch_bounds__(kKeyThreads)
    best_key(const uint64_t* keys, int count, TokenId first_id, Tensor out) {
  begin_kernel();
  unsigned long long best = 0;
#pragma unroll 8
  for (int i = threadIdx.x; i < count; i += kKeyThreads) {
    best = max(best, static_cast<unsigned long long>(keys[int64_t{blockIdx.x} * count + i]));
  }
  best = reduce_block(best, Max{});
  if (threadIdx.x > 0) return;
  out.row<float>(blockIdx.x)[0] = value_of_key(best);
  out.row<float>(blockIdx.x)[1] = static_cast<float>(first_id + id_of_key(best));
}

// A thread per element.
__global__ void __launch_bounds__(kSumThreads) segment_sum(ConstTensor sums, Tensor out) {
  begin_kernel();
  const int column = blockIdx.y * kSumThreads + threadIdx.x;
  if (column >= out.columns) return;
  float total = 0;
#pragma unroll 32
  for (int row = blockIdx.x; row < sums.rows; row += out.rows)
    total += sums.row<float>(row)[column];
  store_element(out, blockIdx.x, column, total);
}

}  // namespace

cudaError_t enqueue_best_key(const Queue& queue, const uint64_t* keys, int count, TokenId first_id,
                             Tensor out) {
  return launch(queue, best_key, {dim3(out.rows), kKeyThreads}, keys, count, first_id, out);
}

cudaError_t enqueue_segment_sum(const Queue& queue, ConstTensor sums, Tensor out) {
  const dim3 blocks(out.rows, ceil_div(out.columns, kSumThreads));
  return launch(queue, segment_sum, {blocks, kSumThreads}, sums, out);
}

}  // namespace lockstep
