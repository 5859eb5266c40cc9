// MixStreams, in the same two kernels at every token count. The first updates the streams and
// projects them, segment by segment. The second makes each token's weights, and its output.

#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/stream_update.cuh"
#include "kernels/cuda/stream_weights.cuh"

namespace lockstep {
namespace {

constexpr int kUpdatingThreads = StreamUpdater::kWarps * kWarp;
constexpr int kUpdatingBlocks = 3;  // on a multiprocessor

__global__ void __launch_bounds__(kUpdatingThreads, kUpdatingBlocks)
    update_streams(const __grid_constant__ MixStreams op) {
  extern __shared__ __align__(16) std::byte shared[];
  ptx::admit_next_kernel();
  const StreamUpdater updater(op);
  ptx::await_earlier_kernels();
  updater.run(reinterpret_cast<StreamUpdater::Stage*>(shared));
}

constexpr int kCollapsingThreads = 128;  // after the warp that weighs
constexpr int kThreadOctets = 2;
constexpr int kCollapsedColumns = kCollapsingThreads * kThreadOctets * Octet::kSize;

// A block has some columns of one token. The output needs only `pre`, so it is made during
// Sinkhorn's iterations. The last tokens come first, since L2 still holds their streams.
__global__ void __launch_bounds__(kWarp + kCollapsingThreads)
    collapse_streams(const __grid_constant__ MixStreams op) {
  __shared__ float pre[kMostStreams];
  ptx::admit_next_kernel();
  const StreamWeigher weigher(op);
  ptx::await_earlier_kernels();
  const int token = gridDim.y - 1 - blockIdx.y;
  const int hidden = op.shape.hidden;
  const bool weighs = threadIdx.x < kWarp;
  const auto column_of = [](int i) -> int {
    return blockIdx.x * kCollapsedColumns +
           (i * kCollapsingThreads + threadIdx.x - kWarp) * Octet::kSize;
  };
  float started = 0;
  uint4 octets[kThreadOctets][kMostStreams];
  if (weighs) {
    started = weigher.start(token);
    if (threadIdx.x < kMostStreams) pre[threadIdx.x] = started;
  } else {
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i) {
#pragma unroll
      for (int k = 0; k < kMostStreams; ++k) {
        const bf16* const at = op.streams.row<bf16>(token) + k * hidden + column_of(i);
        const bool exists = k < op.shape.streams && column_of(i) < hidden;
        octets[i][k] = exists ? *reinterpret_cast<const uint4*>(at) : uint4{};
      }
    }
  }
  __syncthreads();

  if (weighs) {
    if (blockIdx.x == 0 && op.stage != StreamStage::kLast) weigher.finish(token, started);
    return;
  }
#pragma unroll
  for (int i = 0; i < kThreadOctets; ++i) {
    Octet total = {};
#pragma unroll
    for (int k = 0; k < kMostStreams; ++k) {
      Octet stream = widen(octets[i][k]);
#pragma unroll
      for (int c = 0; c < Octet::kSize; ++c) total[c] = fmaf(pre[k], stream[c], total[c]);
    }
    if (column_of(i) < hidden) {
      *reinterpret_cast<uint4*>(op.out.row<bf16>(token) + column_of(i)) = narrow(total);
    }
  }
}

}  // namespace

cudaError_t enqueue_turn(const Queue& queue, const MixStreams& op) {
  const int segments = segments_of(op.shape);
  const int tiles = ceil_div(op.x.rows, StreamUpdater::kTileTokens);
  const int walkers = std::clamp(kUpdatingBlocks * queue.gpu.multiprocessors / segments, 1, tiles);
  const int stages = std::min(ceil_div(tiles, walkers), StreamUpdater::kStages);
  const Grid updating{dim3(segments, walkers), kUpdatingThreads,
                      stages * static_cast<int>(sizeof(StreamUpdater::Stage))};
  if (const cudaError_t error = launch(queue, update_streams, updating, op)) return error;
  const dim3 blocks(ceil_div(op.shape.hidden, kCollapsedColumns), op.x.rows);
  return launch(queue, collapse_streams, {blocks, kWarp + kCollapsingThreads}, op);
}

}  // namespace lockstep
