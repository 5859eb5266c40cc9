// Matmuls in which each element's accumulator walks K in order, 16 at a time. Weights are the
// instruction's 16-row operand and tokens its 8-column one.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/ring.cuh"
#include "kernels/cuda/values.cuh"

namespace lockstep {
namespace {

__device__ void store_tile(const Tensor& out, int first_output, int first_token,
                           const float (&tile)[4]) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int output = first_output + lane / 4 + i / 2 * 8;
    const int token = first_token + lane % 4 * 2 + i % 2;
    if (output >= out.columns || token >= out.rows) continue;
    if (out.dtype == DType::kF32) {
      out.row<float>(token)[output] = tile[i];
    } else {
      out.row<bf16>(token)[output] = __float2bfloat16(tile[i]);
    }
  }
}

// Elements (row, k) and (row, k + 1), with zeros outside the matrix.
__device__ uint32_t pair_or_zeros(const ConstTensor& matrix, int row, int k) {
  if (row >= matrix.rows) return 0;
  const uint16_t* const values = matrix.row<uint16_t>(row);
  return (k < matrix.columns ? values[k] : 0u) | (k + 1 < matrix.columns ? values[k + 1] : 0u)
                                                     << 16;
}

// Any geometry and alignment: a warp per tile, straight from global memory.
__global__ void __launch_bounds__(kWarp) generic_matmul(Matmul op) {
  begin_kernel();
  const int output = blockIdx.x * kMmaRows + threadIdx.x / 4;
  for (int first = blockIdx.y * kMmaTokens; first < op.x.rows; first += gridDim.y * kMmaTokens) {
    const int token = first + threadIdx.x / 4;
    float tile[4] = {};
    for (int step = 0; step < op.x.columns; step += kMmaDepth) {
      const int k = step + threadIdx.x % 4 * 2;
      const uint32_t weights[4] = {
          pair_or_zeros(op.weight, output, k), pair_or_zeros(op.weight, output + 8, k),
          pair_or_zeros(op.weight, output, k + 8), pair_or_zeros(op.weight, output + 8, k + 8)};
      ptx::mma(tile, weights, pair_or_zeros(op.x, token, k), pair_or_zeros(op.x, token, k + 8));
    }
    store_tile(op.out, blockIdx.x * kMmaRows, first, tile);
  }
}

// What a block of the stream kernel owns. A stage of its ring holds one chunk of K: `row_slots`
// weight rows, and then its tokens.
struct StreamBlock {
  int first_output, outputs, row_slots;
  int first_token, tokens;
};

// Weights begin to arrive while earlier kernels still run; only the tokens wait for those.
template <int kChunk>
__device__ void produce(const Matmul& op, const StreamBlock& block, const Ring& ring) {
  constexpr int kPitch = StreamTiling::pitch(kChunk);
  const int chunks = ceil_div(op.x.columns, kChunk);
  const auto row_bytes = [&](int chunk) { return min(kChunk, op.x.columns - chunk * kChunk) * 2; };
  const auto send_weights = [&](int chunk, Ring::Turn turn) {
    ring.open(turn, (block.outputs + block.tokens) * row_bytes(chunk));
    ring.send(turn, 0, kPitch,
              {op.weight.row<bf16>(block.first_output) + chunk * kChunk, op.weight.stride * 2,
               block.outputs, row_bytes(chunk), gridDim.y == 1});
  };
  const int early = min(chunks, ring.stages());
  for (int chunk = 0; chunk < early; ++chunk) send_weights(chunk, {chunk, 0});
  ptx::await_earlier_kernels();
  Ring::Turn turn;
  for (int chunk = 0; chunk < chunks; ++chunk, ring.advance(turn)) {
    if (chunk >= early) send_weights(chunk, turn);
    ring.send(turn, block.row_slots * kPitch, kPitch,
              {op.x.row<bf16>(block.first_token) + chunk * kChunk, op.x.stride * 2, block.tokens,
               row_bytes(chunk), false});
    ring.close(turn);
  }
  ring.drain();
}

// A warp multiplies its 16 rows by all the block's tokens. Slots that hold no row or token are read
// as the last one that does, and never stored.
template <int kChunk, int kTiles>
__device__ void consume(const Matmul& op, const StreamBlock& block, const Ring& ring, int warp) {
  constexpr int kPitch = StreamTiling::pitch(kChunk);
  const int lane = threadIdx.x % kWarp;
  const int weights_at =
      min(warp * kMmaRows + lane % 16, block.outputs - 1) * kPitch + lane / 16 * 16;
  int tokens_at[kTiles];
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    const int token = min(tile * kMmaTokens + lane % 8, block.tokens - 1);
    tokens_at[tile] = (block.row_slots + token) * kPitch + lane / 8 * 16;
  }

  float sums[kTiles][4] = {};
  const auto two_steps = [&](uint32_t at) {
    uint32_t first[4], second[4], tokens[4];
    ptx::load_blocks(first, at + weights_at);
    ptx::load_blocks(second, at + weights_at + kMmaDepth * 2);
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      ptx::load_blocks(tokens, at + tokens_at[tile]);
      ptx::mma(sums[tile], first, tokens[0], tokens[1]);
      ptx::mma(sums[tile], second, tokens[2], tokens[3]);
    }
  };
  Ring::Turn turn;
  for (int left = op.x.columns; left > 0; left -= kChunk, ring.advance(turn)) {
    const uint32_t stage = ring.receive(turn);
    if (left >= kChunk) {
#pragma unroll
      for (int k = 0; k < kChunk; k += kStreamDepth) two_steps(stage + k * 2);
    } else {
      for (int k = 0; k < left; k += kStreamDepth) two_steps(stage + k * 2);
    }
    ring.release(turn);
  }
  ptx::await_earlier_kernels();  // over at once: the producer has waited
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    store_tile(op.out, block.first_output + warp * kMmaRows, block.first_token + tile * kMmaTokens,
               sums[tile]);
  }
}

// For few tokens, where reading the weights is all the cost. The last warp streams them through a
// ring, and the others multiply.
template <int kChunk, int kTiles>
__global__ void __launch_bounds__((StreamTiling::kMaxWarps + 1) * kWarp)
    stream_matmul(Matmul op, int stages, int stage_bytes) {
  extern __shared__ __align__(128) std::byte shared[];
  const int warps = blockDim.x / kWarp - 1;
  StreamBlock block{.first_output = static_cast<int>(blockIdx.x) * warps * kMmaRows,
                    .row_slots = warps * kMmaRows,
                    .first_token = static_cast<int>(blockIdx.y) * kTiles * kMmaTokens};
  block.outputs = min(block.row_slots, op.weight.rows - block.first_output);
  block.tokens = min(kTiles * kMmaTokens, op.x.rows - block.first_token);

  ptx::admit_next_kernel();
  const Ring ring(ptx::shared_address(shared), stages, stage_bytes, warps);
  if (const int warp = threadIdx.x / kWarp; warp == warps) {
    produce<kChunk>(op, block, ring);
  } else {
    consume<kChunk, kTiles>(op, block, ring, warp);
  }
}

struct StreamKernel {
  int chunk, token_tiles;
  void (*function)(Matmul, int, int);
};

constexpr StreamKernel kStreamKernels[] = {
    {256, 1, stream_matmul<256, 1>}, {256, 2, stream_matmul<256, 2>},
    {256, 4, stream_matmul<256, 4>}, {512, 1, stream_matmul<512, 1>},
    {512, 2, stream_matmul<512, 2>}, {512, 4, stream_matmul<512, 4>}};

static_assert(Ring::kMaxStages == StreamTiling::kMaxStages);
static_assert(Ring::kBarrierBytes == StreamTiling::kBarrierBytes);

}  // namespace

cudaError_t configure_matmul(const GpuFacts& gpu) {
  for (const StreamKernel& kernel : kStreamKernels) {
    const cudaError_t error = cudaFuncSetAttribute(
        kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize, gpu.block_shared_bytes);
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

cudaError_t enqueue_generic(const Queue& queue, const Matmul& op) {
  const dim3 blocks(ceil_div(op.weight.rows, kMmaRows),
                    min(ceil_div(op.x.rows, kMmaTokens), 65535));
  return launch(queue, generic_matmul, {blocks, kWarp}, op);
}

cudaError_t enqueue_stream(const Queue& queue, const Matmul& op, const StreamTiling& tiling) {
  const dim3 blocks(ceil_div(op.weight.rows, tiling.warps * kMmaRows),
                    ceil_div(op.x.rows, tiling.token_tiles * kMmaTokens));
  for (const StreamKernel& kernel : kStreamKernels) {
    if (kernel.chunk != tiling.chunk || kernel.token_tiles != tiling.token_tiles) continue;
    return launch(queue, kernel.function,
                  {blocks, (tiling.warps + 1) * kWarp, tiling.shared_bytes(op.x.rows)}, op,
                  tiling.stages, tiling.stage_bytes(op.x.rows));
  }
  check_failed("the stream kernel is instantiated for this tiling", __FILE__, __LINE__);
}

}  // namespace lockstep
