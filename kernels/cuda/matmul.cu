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

constexpr int kChunk = StreamTiling::kChunk;
constexpr int kSlabs = kChunk / kSlabColumns;

// A stage of the stream kernel's ring holds one chunk of K: a tile of weights, then one of tokens.
struct StreamOperands {
  TileSource weights, tokens;
};

// Weights begin to arrive while earlier kernels still run; only the tokens wait for those.
__device__ void produce(const StreamOperands& in, const Ring& ring) {
  const int chunks = ceil_div(in.weights.matrix.columns, kChunk);
  const int first_output = blockIdx.x * in.weights.rows;
  const auto send_weights = [&](int chunk, Ring::Turn turn) {
    ring.open(turn, in.weights.bytes() + in.tokens.bytes());
    ring.send(turn, 0, in.weights, first_output, chunk * kSlabs, gridDim.y == 1);
  };
  const int early = min(chunks, ring.stages());
  for (int chunk = 0; chunk < early; ++chunk) send_weights(chunk, {chunk, 0});
  Ring::expect_use(in.tokens);
  ptx::await_earlier_kernels();
  Ring::Turn turn;
  for (int chunk = 0; chunk < chunks; ++chunk, ring.advance(turn)) {
    if (chunk >= early) send_weights(chunk, turn);
    ring.send(turn, in.weights.bytes(), in.tokens, blockIdx.y * in.tokens.rows, chunk * kSlabs,
              false);
    ring.close(turn);
  }
  ring.drain();
}

// A warp's operands for one slab. Token slots past the last token repeat it, and are never stored.
template <int kTiles>
struct Fragments {
  static constexpr int kSteps = kSlabColumns / kMmaDepth;

  uint32_t weights[kSteps][4];
  uint32_t tokens[kTiles][kSteps / 2][4];

  __device__ void load(const StreamOperands& in, uint32_t stage, int slab, int warp) {
    const int lane = threadIdx.x % kWarp;
    const uint32_t rows = stage + (slab * in.weights.rows + warp * kMmaRows) * kSlabRowBytes;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      ptx::load_blocks(weights[step], rows + slab_offset(lane % 16, 2 * step + lane / 16));
      if (step % 2 == 1) continue;
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const int row =
            slab * in.tokens.rows + min(tile * kMmaTokens + lane % 8, in.tokens.rows - 1);
        ptx::load_blocks(tokens[tile][step / 2],
                         stage + in.weights.bytes() + slab_offset(row, 2 * step + lane / 8));
      }
    }
  }

  __device__ void multiply(float (&sums)[kTiles][4]) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const uint32_t* const x = tokens[tile][step / 2] + step % 2 * 2;
        ptx::mma(sums[tile], weights[step], x[0], x[1]);
      }
    }
  }
};

// A warp multiplies its 16 rows by all the block's tokens. Its steps form one dependent chain, so
// it loads a slab ahead, across stages too, to keep everything else off that chain. The zeros that
// it starts with, and that may end the last chunk, change no bit.
template <int kTiles>
__device__ void consume(const StreamOperands& in, const Tensor& out, const Ring& ring, int warp) {
  float sums[kTiles][4] = {};
  Fragments<kTiles> held[2] = {};
  Ring::Turn turn;
  for (int left = in.weights.matrix.columns; left > 0; left -= kChunk, ring.advance(turn)) {
    const uint32_t stage = ring.receive(turn);
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      held[slab % 2].load(in, stage, slab, warp);
      held[1 - slab % 2].multiply(sums);
    }
    ring.release(turn);
  }
  held[1].multiply(sums);
  ptx::await_earlier_kernels();  // over at once: the producer has waited
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    store_tile(out, blockIdx.x * in.weights.rows + warp * kMmaRows,
               (blockIdx.y * kTiles + tile) * kMmaTokens, sums[tile]);
  }
}

// For few tokens, where reading the weights is all the cost. The last warp streams them through a
// ring, and the others multiply.
template <int kTiles>
__global__ void __launch_bounds__((StreamTiling::kMaxWarps + 1) * kWarp, 1)
    stream_matmul(const __grid_constant__ StreamOperands in, Tensor out, StreamTiling tiling) {
  extern __shared__ __align__(Ring::kAlignment) std::byte shared[];
  ptx::admit_next_kernel();
  const Ring ring(ptx::shared_address(shared), tiling.stages, tiling.stage_bytes(), tiling.warps);
  if (const int warp = threadIdx.x / kWarp; warp == tiling.warps) {
    produce(in, ring);
  } else {
    consume<kTiles>(in, out, ring, warp);
  }
}

struct StreamKernel {
  int token_tiles;
  void (*function)(StreamOperands, Tensor, StreamTiling);
};

constexpr StreamKernel kStreamKernels[] = {
    {1, stream_matmul<1>}, {2, stream_matmul<2>}, {4, stream_matmul<4>}};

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
  // The copy engine fills rows outside a matrix slowly, so a tile has no more tokens than there
  // are.

  StreamOperands in;
  for (const cudaError_t error :
       {describe_tiles(queue, op.weight, tiling.warps * kMmaRows, kSlabs, &in.weights),
        describe_tiles(queue, op.x, min(op.x.rows, tiling.token_tiles * kMmaTokens), kSlabs,
                       &in.tokens)}) {
    if (error) return error;
  }
  const dim3 blocks(ceil_div(op.weight.rows, in.weights.rows), ceil_div(op.x.rows, in.tokens.rows));
  for (const StreamKernel& kernel : kStreamKernels) {
    if (kernel.token_tiles != tiling.token_tiles) continue;
    return launch(queue, kernel.function,
                  {blocks, (tiling.warps + 1) * kWarp, tiling.shared_bytes()}, in, op.out, tiling);
  }
  check_failed("the stream kernel is instantiated for this tiling", __FILE__, __LINE__);
}

}  // namespace lockstep
