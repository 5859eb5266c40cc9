// MergeSoftmax. A warp takes a row.

#include "kernels/cuda/block_sparse_kernels.h"
#include "kernels/cuda/block_sparse_softmax.cuh"
#include "kernels/cuda/launch.cuh"

namespace lockstep {
namespace {

constexpr int kWarps = 8;

__global__ void __launch_bounds__(kWarps* kWarp) merge_rows(MergeSoftmax op) {
  begin_kernel();
  const unsigned row = blockIdx.x * kWarps + threadIdx.x / kWarp;
  if (row >= static_cast<unsigned>(op.out.rows)) return;
  // A finished row is a state whose m is its log-sum-exp, and whose l is 1.
  const SoftmaxMerge merge = softmax_merge(op.log_sum_exp[row], op.other_log_sum_exp[row]);
  const float l = merge(1, 1);
  const SoftmaxOutput output = output_or_zeros(l);
  const int lane = threadIdx.x % kWarp;
  for (int first = lane * Octet::kSize; first < op.out.columns; first += kWarp * Octet::kSize) {
    const int available = op.out.columns - first;
    bf16* const out = op.out.row<bf16>(row) + first;
    Octet own = load_octet(out, available);
    Octet other = load_octet(op.other.row<bf16>(row) + first, available);
#pragma unroll
    for (int i = 0; i < Octet::kSize; ++i) own[i] = output(merge(own[i], other[i]));
    store_octet(out, available, own);
  }
  __syncwarp();
  if (lane == 0) op.log_sum_exp[row] = merge.m + log2f(l);
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const MergeSoftmax& op) {
  return launch(queue, merge_rows, {dim3(ceil_div(int64_t{op.out.rows}, kWarps)), kWarps * kWarp},
                op);
}

}  // namespace lockstep
