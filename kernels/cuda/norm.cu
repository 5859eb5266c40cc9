#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/values.cuh"

namespace lockstep {
namespace {

constexpr int kMaxThreads = 1024;

// Updates one octet of the residual, and adds its squares to `squares`.
__device__ Octet accumulate(const AddNorm& op, int column, float& squares) {
  const int left = op.out.columns - column;
  bf16* const at = op.residual.row<bf16>(blockIdx.x) + column;
  Octet sum = load_octet(at, left);
  if (op.x.data) {
    Octet x = load_octet(op.x.row<bf16>(blockIdx.x) + column, left);
#pragma unroll
    for (int i = 0; i < Octet::kSize; ++i) sum[i] = rounded(sum[i] + x[i]);
    store_octet(at, left, sum);
  }
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) squares = fmaf(sum[i], sum[i], squares);
  return sum;
}

__device__ void emit(const AddNorm& op, int column, Octet residual, Octet weight, float scale) {
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) residual[i] = residual[i] * scale * weight[i];
  store_octet(op.out.row<bf16>(blockIdx.x) + column, op.out.columns - column, residual);
}

// A block per row. A thread keeps its first octet in registers, which is its only one in rows of up
// to 8,192.
__global__ void __launch_bounds__(kMaxThreads) add_norm(AddNorm op) {
  const int columns = op.out.columns;
  const int first = threadIdx.x * Octet::kSize;
  const int step = blockDim.x * Octet::kSize;
  ptx::admit_next_kernel();
  const Octet weight = load_octet(op.weight + first, columns - first);
  ptx::await_earlier_kernels();

  float squares = 0;
  const Octet kept = accumulate(op, first, squares);
  for (int column = first + step; column < columns; column += step) accumulate(op, column, squares);
  const float scale =
      rsqrtf(reduce_block(squares, Sum{}) / static_cast<float>(columns) + op.epsilon);

  emit(op, first, kept, weight, scale);
  for (int column = first + step; column < columns; column += step) {
    emit(op, column, load_octet(op.residual.row<bf16>(blockIdx.x) + column, columns - column),
         load_octet(op.weight + column, columns - column), scale);
  }
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const AddNorm& op) {
  // The thread count shapes the sum's tree, so it follows the row's width and nothing else.
  const int threads =
      std::min(kMaxThreads, round_up(ceil_div(op.out.columns, Octet::kSize), kWarp));
  return launch(queue, add_norm, {dim3(op.out.rows), threads}, op);
}

}  // namespace lockstep
