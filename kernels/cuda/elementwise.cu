#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/swiglu.cuh"
#include "kernels/cuda/values.cuh"
#include "kernels/packed_layout.h"
#include "kernels/random.h"

namespace lockstep {
namespace {

constexpr int kThreads = 256;

// Calls visit(op, row, column, columns left in the row) for every octet of a [rows, columns]
// matrix.
template <class Op>
__global__ void __launch_bounds__(kThreads) each_octet(Op op, int rows, int columns) {
  begin_kernel();
  const int column = (blockIdx.x * kThreads + threadIdx.x) * Octet::kSize;
  if (column >= columns) return;
  for (int row = blockIdx.y; row < rows; row += gridDim.y) visit(op, row, column, columns - column);
}

template <class Op>
cudaError_t over(const Queue& queue, const Op& op, int rows, int columns) {
  constexpr int kMaxGridRows = 65535;
  const dim3 blocks(ceil_div(columns, kThreads * Octet::kSize), std::min(rows, kMaxGridRows));
  return launch(queue, each_octet<Op>, {blocks, kThreads}, op, rows, columns);
}

}  // namespace

struct Mirror {
  Tensor matrix;
  int negate_every;
};

struct Compare {
  ConstTensor a, b;
  int* differs;
};

static __device__ void visit(const FillDummy& op, int row, int column, int left) {
  const int64_t first = op.index(row, column);
  Octet values;
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) {
    values[i] = dummy_value(op.key, first + i, op.centre, op.spread);
    if (op.out.dtype == DType::kF32 && i < left) op.out.row<float>(row)[column + i] = values[i];
  }
  if (op.out.dtype == DType::kBF16) store_octet(op.out.row<bf16>(row) + column, left, values);
}

static __device__ void visit(const Embed& op, int row, int column, int left) {
  Octet values;
  if (is_blocked(op.table.dtype)) {
#pragma unroll
    for (int i = 0; i < Octet::kSize; ++i)
      values[i] = packed_value(op.table, op.id(row), column + i);
  } else {
    values = load_octet(op.table.row<bf16>(op.id(row)) + column, left);
  }
  store_octet(op.out.row<bf16>(row) + column, left, values);
}

static __device__ void visit(const GatherRows& op, int row, int column, int left) {
  store_octet(op.out.row<bf16>(row) + column, left,
              load_octet(op.x.row<bf16>(op.rows[row]) + column, left));
}

static __device__ void visit(const AddBias& op, int row, int column, int left) {
  bf16* const at = op.x.row<bf16>(row) + column;
  Octet x = load_octet(at, left);
  Octet bias = load_octet(op.bias + column, left);
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) x[i] += bias[i];
  store_octet(at, left, x);
}

static __device__ void visit(const SwiGlu& op, int row, int column, int left) {
  const bf16* const at = op.gate_up.row<bf16>(row) + column;
  Octet gate = load_octet(at, left);
  Octet up = load_octet(at + op.out.columns, left);
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) up[i] = swiglu(gate[i], up[i], op.gating);
  store_octet(op.out.row<bf16>(row) + column, left, up);
}

static __device__ void visit(const Mirror& op, int row, int column, int left) {
  bf16* const at = op.matrix.row<bf16>(row) + column;
  Octet values = load_octet(at, left);
  if (op.negate_every > 0 && row % op.negate_every == 0) {
#pragma unroll
    for (int i = 0; i < Octet::kSize; ++i) values[i] = -values[i];
  }
  store_octet(at + op.matrix.columns / 2, left, values);
}

static __device__ void visit(const Compare& op, int row, int column, int left) {
  const int halves = size_of(op.a.dtype) / 2;
  const auto* a =
      reinterpret_cast<const uint16_t*>(op.a.data) + (row * op.a.stride + column) * halves;
  const auto* b =
      reinterpret_cast<const uint16_t*>(op.b.data) + (row * op.b.stride + column) * halves;
  for (int i = 0; i < min(left, Octet::kSize) * halves; ++i) {
    if (a[i] != b[i]) *op.differs = 1;
  }
}

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
__device__ GpuCode compiled_code = GpuCode::kSm90a;
#elif __CUDA_ARCH__ >= 900
__device__ GpuCode compiled_code = GpuCode::kSm90;
#else
__device__ GpuCode compiled_code = GpuCode::kSm80;
#endif

cudaError_t loaded_code(GpuCode* code) {
  return cudaMemcpyFromSymbol(code, compiled_code, sizeof *code);
}

cudaError_t enqueue(const Queue& queue, const FillDummy& op) {
  LS_CHECK(op.out.dtype != DType::kF16);
  return over(queue, op, op.out.rows, op.out.columns);
}

cudaError_t enqueue(const Queue& queue, const Embed& op) {
  LS_CHECK(op.table.dtype == DType::kBF16 || is_blocked(op.table.dtype));
  return over(queue, op, op.out.rows, op.out.columns);
}

cudaError_t enqueue(const Queue& queue, const GatherRows& op) {
  return over(queue, op, op.out.rows, op.out.columns);
}

cudaError_t enqueue(const Queue& queue, const AddBias& op) {
  return over(queue, op, op.x.rows, op.x.columns);
}

cudaError_t enqueue(const Queue& queue, const SwiGlu& op) {
  return over(queue, op, op.out.rows, op.out.columns);
}

cudaError_t enqueue_mirror(const Queue& queue, Tensor matrix, int negate_every) {
  return over(queue, Mirror{matrix, negate_every}, matrix.rows, matrix.columns / 2);
}

cudaError_t enqueue_compare(const Queue& queue, ConstTensor a, ConstTensor b, int* differs) {
  return over(queue, Compare{a, b, differs}, a.rows, a.columns);
}

}  // namespace lockstep
