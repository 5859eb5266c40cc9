// MixStreams, in the same two kernels at every token count. The first updates the streams and
// projects them, segment by segment. The second makes each token's weights, and its output.

#include <algorithm>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/rehearsal.cuh"
#include "kernels/cuda/stream_update.cuh"
#include "kernels/cuda/stream_weights.cuh"

namespace lockstep {
namespace {

constexpr int kUpdatingThreads = StreamUpdater::kWarps * kWarp;
constexpr int kUpdatingBlocks = 3;  // on a multiprocessor

__global__ void __launch_bounds__(kUpdatingThreads, kUpdatingBlocks)
    update_streams(const __grid_constant__ MixStreams op, bool rehearse) {
  extern __shared__ __align__(16) std::byte shared[];
  ptx::admit_next_kernel();
  StreamUpdater updater(op);
  if (rehearse) updater.prefetch();
  rehearse_and_run(
      rehearse, [&] { updater.load_weights(); },
      [&](bool live) { updater.run(reinterpret_cast<StreamUpdater::Stage*>(shared), live); });
}

constexpr int kCollapsingThreads = 128;  // after the warp that weighs
constexpr int kThreadOctets = 2;
constexpr int kCollapsedColumns = kCollapsingThreads * kThreadOctets * Octet::kSize;

// A block has some columns of one token. The output needs only `pre`, so it is made during
// Sinkhorn's iterations. The last tokens come first, since L2 still holds their streams.
__device__ void collapse(const MixStreams& op, const StreamWeigher& weigher, bool live) {
  __shared__ float pre[kMostStreams];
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
    started = weigher.start(token, live);
    if (threadIdx.x < kMostStreams) pre[threadIdx.x] = started;
  } else {
#pragma unroll
    for (int i = 0; i < kThreadOctets; ++i) {
#pragma unroll
      for (int k = 0; k < kMostStreams; ++k) {
        const bf16* const at = op.streams.row<bf16>(token) + k * hidden + column_of(i);
        const bool exists = live && k < op.shape.streams && column_of(i) < hidden;
        octets[i][k] = exists ? *reinterpret_cast<const uint4*>(at) : uint4{};
      }
    }
  }
  __syncthreads();

  if (weighs) {
    if (blockIdx.x == 0 && op.stage != StreamStage::kLast) weigher.finish(token, started, live);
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
    if (live && column_of(i) < hidden) {
      *reinterpret_cast<uint4*>(op.out.row<bf16>(token) + column_of(i)) = narrow(total);
    }
  }
}

// Rehearsing takes registers, which a large batch needs for more blocks.
template <bool kRehearse>
__global__ void __launch_bounds__(kWarp + kCollapsingThreads)
    collapse_streams(const __grid_constant__ MixStreams op) {
  ptx::admit_next_kernel();
  const StreamWeigher weigher(op);
  if constexpr (kRehearse) {
    rehearse_and_run(true, [] {}, [&](bool live) { collapse(op, weigher, live); });
  } else {
    ptx::await_earlier_kernels();
    collapse(op, weigher, true);
  }
}

constexpr int kMostRehearsedTokens = 32;

}  // namespace

cudaError_t enqueue_turn(const Queue& queue, const MixStreams& op) {
  const int segments = segments_of(op.shape);
  const int tiles = ceil_div(op.x.rows, StreamUpdater::kTileTokens);
  const int walkers = std::clamp(kUpdatingBlocks * queue.gpu.multiprocessors / segments, 1, tiles);
  const int stages = std::min(ceil_div(tiles, walkers), StreamUpdater::kStages);
  const bool rehearse = queue.overlap && op.x.rows <= kMostRehearsedTokens;
  const Grid updating{dim3(segments, walkers), kUpdatingThreads,
                      stages * static_cast<int>(sizeof(StreamUpdater::Stage))};
  if (const cudaError_t error = launch(queue, update_streams, updating, op, rehearse)) return error;
  const dim3 blocks(ceil_div(op.shape.hidden, kCollapsedColumns), op.x.rows);
  const auto kernel = rehearse ? collapse_streams<true> : collapse_streams<false>;
  return launch(queue, kernel, {blocks, kWarp + kCollapsingThreads}, op);
}

}  // namespace lockstep
