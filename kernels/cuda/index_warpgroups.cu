// ScoreIndex on wgmma, for prompts. A run's queries stay in shared memory. Each warp fetches a page
// of each tile of keys and multiplies it from its registers, so no barrier guards the keys. The two
// warpgroups take turns: one weighs its products while the other's are being made.

#include "kernels/cuda/index_kernels.h"
#include "kernels/cuda/index_tile.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/barrier.cuh"
#include "kernels/cuda/ptx/wgmma_attention.cuh"

namespace lockstep {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using KeyRows = SharedRows<kIndexWidth * 2>;
constexpr int kSteps = kIndexWidth / 16;

// The lanes of a team read 64 neighbouring bytes at a time.
struct TeamWeights {
  float4 fours[kLaneHeads / 4][4];  // by head / 4, and by quarter

  template <int kHeads>
  __device__ static void fill(TeamWeights* teams, const ScoreIndex& op, const IndexShare& share) {
    if (threadIdx.x >= kIndexWarps * kLaneHeads) return;
    const unsigned team = threadIdx.x / kLaneHeads, four = threadIdx.x % kLaneHeads / 4;
    const TeamQuarter<kHeads> quarter(team, threadIdx.x % 4);
    const auto weight = [&](int i) {
      const int head = static_cast<int>(four) * 4 + i;
      if (head >= quarter.heads_in(op, share)) return 0.0f;
      return __bfloat162float(
          op.weights.row<bf16>(share.token + quarter.token)[quarter.head + head]);
    };
    teams[team].fours[four][threadIdx.x % 4] = {weight(0), weight(1), weight(2), weight(3)};
  }

  __device__ void read(float (&weights)[kLaneHeads]) const {
#pragma unroll
    for (int i = 0; i < kLaneHeads; i += 4) {
      const float4 four = fours[i / 4][threadIdx.x % 4];
      weights[i] = four.x, weights[i + 1] = four.y, weights[i + 2] = four.z,
      weights[i + 3] = four.w;
    }
  }
};

// A turn covers the start of one run of products.
class Turns {
 public:
  __device__ Turns() {
    if (group_ == 1) end();
  }

  __device__ void begin() const { ptx::wait_at_gate(kFirstGate + group_, kIndexThreads); }
  __device__ void end() const { ptx::pass_gate(kFirstGate + 1 - group_, kIndexThreads); }

  // Takes the turn that the second warpgroup passed last.
  __device__ void finish() const {
    if (group_ == 0) begin();
  }

 private:
  static constexpr int kFirstGate = 1;
  int group_ = static_cast<int>(threadIdx.x / (kIndexThreads / 2));
};

// Scores the warp's page, in which the lane has `key`, for the two teams of a tile of queries. A
// token sees that key from `position` on.
template <int kHeads>
__device__ void score_page(const ScoreIndex& op, const IndexShare& share, const Turns& turns,
                           const uint32_t (&keys)[kSteps][4], int key, int position,
                           KeyRows queries, const TeamWeights* teams, int first_team) {
  const uint64_t columns = ptx::wgmma_descriptor(queries.start, KeyRows::kGroupBytes);
  float products[kTileTeams * kTeamBlocks][4];
  turns.begin();
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const int pieces = (step / 4 * 1024 + step % 4 * 32) / 16;
    ptx::wgmma_bf16(products, keys[step], ptx::wgmma_advanced(columns, pieces), step > 0);
  }
  ptx::wgmma_commit();
  turns.end();
  float weights[kTileTeams][kLaneHeads];
#pragma unroll
  for (int i = 0; i < kTileTeams; ++i) teams[first_team + i].read(weights[i]);
  ptx::wgmma_wait<0>();
  ptx::pin(products);

  float scores[kTileTeams];
#pragma unroll
  for (int i = 0; i < kTileTeams; ++i) {
    scores[i] = weigh_heads<kHeads>(products + i * kTeamBlocks, weights[i]) * op.scale;
  }
#pragma unroll
  for (int i = 0; i < kTileTeams; ++i) {
    const TeamQuarter<kHeads> quarter(first_team + i, threadIdx.x % 4);
    if (position <= quarter.last_position(share)) {
      op.out.row<float>(share.token + quarter.token)[key] = scores[i];
    }
  }
}

// Shared memory has kIndexWarpgroupStages tiles of keys, and then those of queries.
template <int kHeads, bool kPooled>
__device__ void score_share(const ScoreIndex& op, const IndexShare& share, uint32_t shared) {
  using Fetcher = IndexFetcher<kHeads, kIndexWidth>;
  __shared__ TeamWeights teams[kIndexWarps];
  const Fetcher fetcher{op, share, kPooled ? PoolRate::of(op.rate) : PoolRate{}};
  const auto stage_of = [&](unsigned tile) {
    return KeyRows{shared + tile % kIndexWarpgroupStages * Fetcher::kTileBytes};
  };
  const auto queries = [&](unsigned tile) {
    return KeyRows{shared + (kIndexWarpgroupStages + tile) * Fetcher::kTileBytes};
  };
  PageId page = fetcher.page_of(share.first_tile);  // of the next tile to fetch
  const auto fetch = [&](int tile) {
    if (page >= 0) fetcher.fetch_keys(stage_of(tile), page);
    ptx::close_copy_group();
    page = fetcher.page_of(tile + 1);
  };

  ptx::await_earlier_kernels();
#pragma unroll 1
  for (int i = 0; i < fetcher.query_tiles(); ++i) fetcher.fetch_queries(queries(i), i);
#pragma unroll 1
  for (int i = 0; i < kIndexWarpgroupStages; ++i) fetch(share.first_tile + i);
  TeamWeights::fill<kHeads>(teams, op, share);
  ptx::await_copy_groups<kIndexWarpgroupStages - 1>();
  ptx::fence_bulk_copies();
  __syncthreads();

  const Turns turns;
  const int first_row = Fetcher::warp() * kPageTokens;
  for (int tile = share.first_tile; tile < share.end_tile; ++tile) {
    // Past the run's last page, these are whatever the stage holds, and no score is stored.
    uint32_t keys[kSteps][4];
    const uint32_t own = stage_of(tile).at(first_row + threadIdx.x % 16, threadIdx.x % kWarp / 16);
    ptx::await_copy_groups<kIndexWarpgroupStages - 1>();
    __syncwarp();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      ptx::load_blocks(keys[step], KeyRows::moved(own, 0, step * 2));
    }
    ptx::pin(keys);
    __syncwarp();
    fetch(tile + kIndexWarpgroupStages);
    const int key = tile * kIndexTileRows + first_row + scored_key();
    const int position = fetcher.rate.last_position(key);
#pragma unroll 1
    for (int i = 0; i < fetcher.query_tiles(); ++i) {
      score_page<kHeads>(op, share, turns, keys, key, position, queries(i), teams, i * kTileTeams);
    }
  }
  turns.finish();
}

#endif

template <int kHeads, bool kPooled>
__global__ void __launch_bounds__(kIndexThreads, 1)
    score_prompts([[maybe_unused]] const __grid_constant__ ScoreIndex op) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte shared[];
  const uint32_t tiles = ptx::shared_address(shared);
  for_each_share(op, IndexForm{kHeads, kIndexWidth},
                 [&](const IndexShare& share) { score_share<kHeads, kPooled>(op, share, tiles); });
#endif
}

}  // namespace

IndexKernel warpgroup_index_kernel(const IndexForm& form, bool pooled) {
  if (pooled) return form.heads == 32 ? score_prompts<32, true> : score_prompts<64, true>;
  return form.heads == 32 ? score_prompts<32, false> : score_prompts<64, false>;
}

}  // namespace lockstep
