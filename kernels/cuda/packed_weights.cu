// Making packed weights, and unpacking them for cuBLASLt.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/matmul_kernels.h"
#include "kernels/cuda/packed_unit.cuh"
#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/quantize.h"

namespace lockstep {
namespace {

constexpr int kThreads = 128;

__device__ int64_t thread_index() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

Grid threads_for(int64_t count) { return {dim3(ceil_div(count, kThreads)), kThreads}; }

// A thread per block of a format that has no parts.
__global__ void __launch_bounds__(kThreads) quantize(Quantize op) {
  begin_kernel();
  const BlockFormat format = format_of(op.out.dtype);
  const int blocks = ceil_div(op.out.columns, format.values);
  const int64_t row = thread_index() / blocks;
  const int first = static_cast<int>(thread_index() % blocks) * format.values;
  if (row >= op.out.rows) return;
  float values[kUnitColumns];
  for (int i = 0; i < format.values; i += Octet::kSize) {
    const int left = op.out.columns - first - i;
    Octet octet = op.values.dtype == DType::kF32
                      ? load_octet(op.values.row<float>(row) + first + i, left)
                      : load_octet(op.values.row<bf16>(row) + first + i, left);
#pragma unroll
    for (int j = 0; j < Octet::kSize; ++j) values[i + j] = octet[j];
  }
  std::byte* const block = op.out.data + row * op.out.row_bytes() + bytes_of(op.out.dtype, first);
  quantize_block(op.out.dtype, values, reinterpret_cast<uint8_t*>(block));
}

// A block's values in shared memory, padded so that its parts fall in different banks.
struct StagedBlock {
  float values[kUnitColumns + quantizer::kBlockParts];

  constexpr float& operator[](int i) { return values[i + i / kWarp]; }
  constexpr float operator[](int i) const { return values[i + i / kWarp]; }
};

// A thread per part of a block.
template <DType kType>
__global__ void __launch_bounds__(kThreads) quantize_in_parts(Quantize op) {
  using quantizer::kBlockParts;
  __shared__ StagedBlock staged[kThreads / kBlockParts];
  __shared__ quantizer::RunNeeds needs[kThreads / kBlockParts];
  begin_kernel();
  const int blocks = ceil_div(op.out.columns, kUnitColumns);
  const int64_t row = thread_index() / kBlockParts / blocks;
  const int first = static_cast<int>(thread_index() / kBlockParts % blocks) * kUnitColumns;
  const int own = threadIdx.x / kBlockParts, part = threadIdx.x % kBlockParts;
  const bool real = row < op.out.rows;
#pragma unroll
  for (int pass = 0; pass < kUnitColumns / kBlockParts / Octet::kSize; ++pass) {
    const int i = (pass * kBlockParts + part) * Octet::kSize;
    const int left = real ? op.out.columns - first - i : 0;
    Octet octet = op.values.dtype == DType::kF32
                      ? load_octet(op.values.row<float>(row) + first + i, left)
                      : load_octet(op.values.row<bf16>(row) + first + i, left);
#pragma unroll
    for (int j = 0; j < Octet::kSize; ++j) staged[own][i + j] = octet[j];
  }
  __syncwarp();
  quantizer::measure_part(kType, staged[own], part, needs[own]);
  __syncwarp();
  if (!real) return;
  std::byte* const block =
      op.out.data + row * bytes_of(kType, op.out.stride) + bytes_of(kType, first);
  quantizer::put_part(kType, staged[own], part, needs[own], reinterpret_cast<uint8_t*>(block));
}

// A thread per lane of a unit. Later kernels read weights early, so this one does not admit them.
template <DType kType>
__global__ void __launch_bounds__(kThreads) store_blocks(StoreBlocks op) {
  ptx::await_earlier_kernels();
  const int chunks = ceil_div(op.weight.columns, kUnitColumns);
  const auto row = static_cast<int>(thread_index() / 4 / chunks);
  if (row >= op.blocks.rows) return;
  op.weight.dtype = kType;  // so that the layout is a constant
  pack_lane(op.weight, op.first_row + row, thread_index() / 4 % chunks * kUnitColumns,
            threadIdx.x % 4,
            reinterpret_cast<const uint8_t*>(op.blocks.data + row * op.blocks.row_bytes()));
}

// A warp per unit. Shared memory turns the lanes' operands into whole rows.
template <DType kType>
__global__ void __launch_bounds__(kThreads) expand(ConstTensor weight, Tensor out) {
  constexpr int kRowWords = kUnitColumns / 2 + 4;  // padded, so that rows fall in different banks
  __shared__ __align__(16) uint32_t shared[kThreads / kWarp][kUnitRows][kRowWords];
  begin_kernel();
  auto& rows = shared[threadIdx.x / kWarp];
  const int lane = threadIdx.x % kWarp;
  const int chunks = ceil_div(weight.columns, kUnitColumns);
  const int first_row = static_cast<int>(thread_index() / kWarp / chunks) * kUnitRows;
  const int first_column = static_cast<int>(thread_index() / kWarp % chunks) * kUnitColumns;
  if (first_row >= weight.rows) return;

  const std::byte* const source = unit_at(weight, first_row, first_column);
  for (int at = lane * 16; at < PackedUnit<kType>::kBytes; at += kWarp * 16) {
    ptx::copy_or_zero(ptx::shared_address(rows) + at, source + at, true);
  }
  ptx::close_copy_group();
  ptx::await_copy_groups<0>();
  __syncwarp();
  PackedUnit<kType> unit;
  unit.load(ptx::shared_address(rows));
  __syncwarp();
#pragma unroll
  for (int step = 0; step < kUnitSteps; ++step) {
    const StepOperand operand = unit.operand(step);
    rows[lane / 4][step * 8 + lane % 4] = operand.low;
    rows[lane / 4][step * 8 + 4 + lane % 4] = operand.high;
  }
  __syncwarp();
  const int column = first_column + lane * Octet::kSize;
  for (int row = 0; row < min(kUnitRows, weight.rows - first_row); ++row) {
    const auto* const values = reinterpret_cast<const bf16*>(rows[row]) + lane * Octet::kSize;
    store_octet(out.row<bf16>(first_row + row) + column, weight.columns - column,
                load_octet(values, Octet::kSize));
  }
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const Quantize& op) {
  const int64_t blocks = ceil_div(op.out.columns, format_of(op.out.dtype).values);
  if (quantizer::has_parts(op.out.dtype)) {
    const auto kernel = op.out.dtype == DType::kQ2_K ? quantize_in_parts<DType::kQ2_K>
                                                     : quantize_in_parts<DType::kIQ2_XXS>;
    return launch(queue, kernel, threads_for(op.out.rows * blocks * quantizer::kBlockParts), op);
  }
  return launch(queue, quantize, threads_for(op.out.rows * blocks), op);
}

cudaError_t enqueue(const Queue& queue, const StoreBlocks& op) {
  LS_CHECK(op.weight.stride % kUnitColumns == 0);
  const int64_t chunks = ceil_div(op.weight.columns, kUnitColumns);
  cudaError_t error = cudaSuccess;
  with_blocked_type(op.weight.dtype, [&]<DType kType> {
    error = launch(queue, store_blocks<kType>, threads_for(op.blocks.rows * chunks * 4), op);
  });
  return error;
}

cudaError_t enqueue_expand(const Queue& queue, ConstTensor weight, Tensor out) {
  const int64_t units =
      int64_t{ceil_div(weight.rows, kUnitRows)} * ceil_div(weight.columns, kUnitColumns);
  cudaError_t error = cudaErrorInvalidValue;
  with_blocked_type(weight.dtype, [&]<DType kType> {
    error = launch(queue, expand<kType>, threads_for(units * kWarp), weight, out);
  });
  return error;
}

}  // namespace lockstep
