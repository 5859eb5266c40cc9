// ChooseKeyBlocks: one kernel scores the blocks, and in the next a warp takes each query's best.

#include <algorithm>

#include "kernels/cuda/key_block_kernels.h"
#include "kernels/cuda/key_block_scores.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/sampling_rule.h"

namespace lockstep {
namespace {

constexpr int kTileQueries = 16;
constexpr int kChoosingWarps = 4;
constexpr int kRoundsInFlight = 8;
constexpr int64_t kMostScoreBytes = 1 << 26;  // in one turn, so that their cost fits an int

// With `kNarrow`, no run has more than a tile of queries. That takes few registers, so the kernels
// before and after it in a decode step can be resident at the same time.
template <bool kNarrow>
__global__ void __launch_bounds__(kScoringThreads, kNarrow ? 2 : 1)
    score_key_blocks(const __grid_constant__ BlockScores scores, int stages) {
  extern __shared__ __align__(128) std::byte shared[];
  const ScoringRing ring{ptx::shared_address(shared), stages};
  for_each_block_share(scores, [&](const BlockShare& share) {
    if (kNarrow || share.tokens * scores.op.shape.kv_heads <= kTileQueries) {
      score_block_share<1>(scores, share, ring);
    } else {
      score_block_share<kTeamQueries / kTileQueries>(scores, share, ring);
    }
  });
}

__device__ uint64_t highest_of_warp(uint64_t key) {
  const auto own = static_cast<unsigned>(key >> 32);
  const unsigned high = __reduce_max_sync(kAllLanes, own);
  return uint64_t{high} << 32 |
         __reduce_max_sync(kAllLanes, own == high ? static_cast<unsigned>(key) : 0u);
}

// One query's blocks, by rank_key(). They are dealt to the lanes four at a time.
struct RankedBlocks {
  static constexpr int kRound = 4 * kWarp;

  const float* scores;
  int scored, blocks;

  // Or 0 if the lane has none.
  __device__ uint64_t best_of_lane() const {
    const int own = static_cast<int>(threadIdx.x % kWarp) * 4;
    float best = -INFINITY;
    int best_block = own;
#pragma unroll 1
    for (int first = own; first < blocks; first += kRoundsInFlight * kRound) {
      float4 fours[kRoundsInFlight];
#pragma unroll
      for (int i = 0; i < kRoundsInFlight; ++i) {
        fours[i] = reinterpret_cast<const float4*>(scores)[min(first + i * kRound, scored - 1) / 4];
      }
#pragma unroll
      for (int n = 0; n < 4 * kRoundsInFlight; ++n) {
        const float4 four = fours[n / 4];
        const float stored[] = {four.x, four.y, four.z, four.w};
        const int block = first + n / 4 * kRound + n % 4;
        const float score = block < scored ? stored[n % 4] : INFINITY;
        if (block < blocks && score > best) best = score, best_block = block;
      }
    }
    return own < blocks ? rank_key(best, best_block) : 0;
  }

  // The whole warp finds the next best of the lane that had `taken`, or 0.
  __device__ uint64_t best_after(uint64_t taken) const {
    const int lane = static_cast<int>(threadIdx.x % kWarp);
    uint64_t best = 0;
#pragma unroll 1
    for (int block = lane / 4 * kRound + (id_of_key(taken) & (kRound - 4)) + lane % 4;
         block < blocks; block += kWarp / 4 * kRound) {
      const uint64_t key = rank_key(block < scored ? scores[block] : INFINITY, block);
      if (key < taken && key > best) best = key;
    }
    return highest_of_warp(best);
  }
};

// Shared memory has a list for each warp, best first.
__global__ void __launch_bounds__(kChoosingWarps* kWarp, 6)
    choose_key_blocks(const __grid_constant__ BlockScores scores) {
  extern __shared__ __align__(128) std::byte shared[];
  const ChooseKeyBlocks& op = scores.op;
  const int selected = op.shape.selected;
  const int lane = static_cast<int>(threadIdx.x % kWarp);
  const int query = static_cast<int>(blockIdx.x * kChoosingWarps + threadIdx.x / kWarp);
  const int token = min(query / op.shape.kv_heads, op.q.rows - 1);
  ptx::admit_next_kernel();
  const int position = op.pages.positions[token];
  const int blocks = op.pages.is_padding(token) ? 0 : position / op.shape.block + 1;
  ptx::await_earlier_kernels();
  if (query >= op.q.rows * op.shape.kv_heads) return;

  int32_t* const out = op.out + int64_t{query} * selected;
  if (blocks <= selected) {
    for (int i = lane; i < selected; i += kWarp) out[i] = i < blocks ? i : -1;
    return;
  }
  const RankedBlocks ranked{scores.of(query), scores.scored_blocks(position), blocks};
  int* const list = reinterpret_cast<int*>(shared) + threadIdx.x / kWarp * selected;
  uint64_t own = ranked.best_of_lane();
  for (int i = 0; i < selected; ++i) {
    const uint64_t taken = highest_of_warp(own);
    const uint64_t next = ranked.best_after(taken);
    if (own != taken) continue;
    list[i] = id_of_key(taken);
    own = next;
  }
  __syncwarp();
  for (int i = lane; i < selected; i += kWarp) {
    int place = 0;
#pragma unroll 4
    for (int other = 0; other < selected; ++other) place += list[other] < list[i];
    out[place] = list[i];
  }
}

cudaError_t enqueue_scores(const Queue& queue, BlockScores scores) {
  constexpr int kStaticBytes = 1024;
  const int kv_heads = scores.op.shape.kv_heads;
  const bool narrow = scores.op.pages.longest_run <= kTileQueries / kv_heads;
  scores.run_tokens = (narrow ? kTileQueries : kScoringWarps * kTeamQueries) / kv_heads;
  const auto kernel = narrow ? score_key_blocks<true> : score_key_blocks<false>;
  const bool roomy =
      queue.gpu.block_shared_bytes >= kManyScoringStages * kScoringStageBytes + kStaticBytes;
  const int stages = roomy ? kManyScoringStages : kFewScoringStages;
  const int bytes = stages * kScoringStageBytes;
  // Here and not when the device opens, so that it cannot fail a model without an indexer.
  if (const cudaError_t error =
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes)) {
    return error;
  }
  const dim3 blocks(std::min(scores.op.q.rows * scores.stride, queue.gpu.multiprocessors));
  return launch(queue, kernel, {blocks, kScoringThreads, bytes}, scores, stages);
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const ChooseKeyBlocks& op) {
  const KeyBlockShape& shape = op.shape;
  LS_CHECK(shape.block % kPageTokens == 0 && shape.kv_heads <= kScoringWarps * kTeamQueries);
  LS_CHECK(shape.index_dim <= kScoredWidth && rows_aligned(op.q, 16) && rows_aligned(op.keys, 16));
  const int blocks = ceil_div(op.pages.context, shape.block);
  const bool drops = blocks > shape.selected;
  const int64_t token_bytes = int64_t{sizeof(float)} * shape.kv_heads * round_up(blocks, 4);
  const int64_t fit = drops ? std::min(op.scratch.bytes, kMostScoreBytes) / token_bytes : op.q.rows;
  if (fit == 0) return cudaErrorMemoryAllocation;
  const int together = static_cast<int>(ceil_div(op.q.rows, ceil_div(int64_t{op.q.rows}, fit)));
  const int list_bytes = kChoosingWarps * shape.selected * static_cast<int>(sizeof(int));
  for (int first = 0; first < op.q.rows; first += together) {
    BlockScores scores{op, round_up(blocks, 4)};
    scores.op.q = op.q.slice_rows({first, std::min(first + together, op.q.rows)});
    scores.op.pages = op.pages.from(first);
    scores.op.out += int64_t{first} * shape.kv_heads * shape.selected;
    if (const cudaError_t error = drops ? enqueue_scores(queue, scores) : cudaSuccess) return error;
    const dim3 grid(ceil_div(scores.op.q.rows * shape.kv_heads, kChoosingWarps));
    if (const cudaError_t error =
            launch(queue, choose_key_blocks, {grid, kChoosingWarps * kWarp, list_bytes}, scores)) {
      return error;
    }
  }
  return cudaSuccess;
}

}  // namespace lockstep
