#pragma once

// AddNorm's arithmetic, for the op and for every kernel that fuses it. Thread i of a row's block
// has octet i, and then every blockDim.x-th.

#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/values.cuh"

namespace lockstep {

inline constexpr int kMaxNormThreads = 1024;

// The thread count shapes the sum's tree, so it follows the row's width and nothing else.
inline int norm_threads(int columns) {
  return std::min(kMaxNormThreads, round_up(ceil_div(columns, Octet::kSize), kWarp));
}

__device__ inline Octet rounded_sum(Octet residual, Octet x) {
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) residual[i] = rounded(residual[i] + x[i]);
  return residual;
}

__device__ inline float add_squares(float squares, Octet octet) {
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) squares = fmaf(octet[i], octet[i], squares);
  return squares;
}

__device__ inline float norm_scale(const AddNorm& op, float squares) {
  return rsqrtf(squares / static_cast<float>(op.out.columns) + op.epsilon);
}

__device__ inline Octet normalized(Octet residual, Octet weight, float scale) {
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) residual[i] = residual[i] * scale * weight[i];
  return residual;
}

// A whole kernel, with a block for each row. x_at(column) gives an octet of op.x, if there is one.
// A thread keeps its first octet in registers, which is its only one in rows of up to 8,192.
template <class X>
__device__ inline void normalize_row(const AddNorm& op, X x_at) {
  const int columns = op.out.columns;
  const int first = threadIdx.x * Octet::kSize;
  const int step = blockDim.x * Octet::kSize;
  bf16* const residual = op.residual.row<bf16>(blockIdx.x);
  bf16* const out = op.out.row<bf16>(blockIdx.x);
  ptx::admit_next_kernel();
  const Octet weight = load_octet(op.weight + first, columns - first);
  ptx::await_earlier_kernels();

  float squares = 0;
  Octet kept;
  for (int column = first; column == first || column < columns; column += step) {
    const uint4 before = load_octet_bits(residual + column, columns - column);
    Octet sum;
    if (op.x) {
      const Octet x = x_at(column);
      sum = rounded_sum(widen(before), x);
      store_octet(residual + column, columns - column, sum);
    } else {
      sum = widen(before);
    }
    squares = add_squares(squares, sum);
    if (column == first) kept = sum;
  }
  const float scale = norm_scale(op, reduce_block(squares, Sum{}));

  store_octet(out + first, columns - first, normalized(kept, weight, scale));
  for (int column = first + step; column < columns; column += step) {
    const int left = columns - column;
    store_octet(out + column, left,
                normalized(load_octet(residual + column, left),
                           load_octet(op.weight + column, left), scale));
  }
}

}  // namespace lockstep
