#pragma once

// What both kernels of ScoreIndex are made of, which is why they give the same bits. Keys are the
// rows of a product, and a team's 64 heads of queries are its columns. The heads are dealt so that
// a lane has 16 neighbours of one token, which it weighs and sums by itself.
//
//   - A dot product walks the head in order, 16 at a time.
//   - Each 16 heads are summed in order from zero, as sum = fma(weight, max(product, 0), sum).
//   - Those sums are added as (s0 + s1) + (s2 + s3), or s0 + s1, and multiplied by the scale.

#include "kernels/cuda/attention_format.cuh"
#include "kernels/cuda/index_shares.cuh"
#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/settle.cuh"

namespace lockstep {

inline constexpr int kLaneHeads = 16;
inline constexpr int kTeamBlocks = kIndexWarpHeads / 8;              // of 8 columns
inline constexpr int kTileTeams = kIndexTileRows / kIndexWarpHeads;  // whose queries fill a tile

// The token and first head of a quarter of a team's columns, which the lanes with that lane % 4
// hold. Column c of block b is in quarter c / 2, and is its head 2 * b + c % 2.
template <int kHeads>
struct TeamQuarter {
  static constexpr int kPerToken = kHeads / kLaneHeads;

  int token, head;

  __device__ TeamQuarter(unsigned team, unsigned quarter)
      : token(static_cast<int>((team * 4 + quarter) / kPerToken)),
        head(static_cast<int>(quarter % kPerToken * kLaneHeads)) {}

  // How many of its heads exist. It may be over kLaneHeads, or negative.
  __device__ int heads_in(const ScoreIndex& op, const IndexShare& share) const {
    return token < share.tokens ? op.weights.columns - head : 0;
  }

  // The last key whose score its lanes store, or -1.
  __device__ int last_key(const IndexShare& share) const {
    return token < share.tokens && head < 2 * kLaneHeads ? share.position + token : -1;
  }
};

// The key of a page that weigh_heads() gives a lane.
__device__ inline int scored_key() {
  return static_cast<int>(threadIdx.x % kWarp / 4 + threadIdx.x % 2 * 8);
}

// The unscaled score of the lane's token, from a team's kTeamBlocks of `products`.
template <int kHeads>
__device__ inline float weigh_heads(const float (*products)[4],
                                    const float (&weights)[kLaneHeads]) {
  float low = 0, high = 0;  // for the keys lane / 4, and 8 more
#pragma unroll
  for (int head = 0; head < kLaneHeads; ++head) {
    low = fmaf(weights[head], fmaxf(products[head / 2][head % 2], 0.0f), low);
    high = fmaf(weights[head], fmaxf(products[head / 2][2 + head % 2], 0.0f), high);
  }
  const bool odd = threadIdx.x % 2;
  float sum = (odd ? high : low) + __shfl_xor_sync(kAllLanes, odd ? low : high, 1);
  if constexpr (TeamQuarter<kHeads>::kPerToken == 4) sum += __shfl_xor_sync(kAllLanes, sum, 2);
  return sum;
}

// A warp's part in copying a share's tiles to shared memory.
template <int kHeads, int kWidth>
struct IndexFetcher {
  using Rows = SharedRows<kWidth * 2>;
  static constexpr int kTileBytes = kIndexTileRows * kWidth * 2;

  const ScoreIndex& op;
  const IndexShare& share;

  __device__ static int warp() { return static_cast<int>(threadIdx.x / kWarp); }

  __device__ int query_tiles() const { return ceil_div(share.tokens * kHeads, kIndexTileRows); }

  // The warp's page of a tile of keys, or -1.
  __device__ PageId page_of(int tile) const {
    const int page = tile * kIndexWarps + warp();
    const bool needed = tile < share.end_tile && page * kPageTokens <= share.last_position();
    return needed ? op.pages.pages[share.table + page] : -1;
  }

  __device__ void fetch_keys(Rows target, PageId page) const {
    fetch_rows<2>(target, warp() * kPageTokens, op.keys.row<bf16>(int64_t{page} * kPageTokens),
                  kPageTokens);
  }

  // The warp fetches one quarter of one team.
  __device__ void fetch_queries(Rows target, int tile) const {
    const int team = warp() / 4, number = warp() % 4;
    const TeamQuarter<kHeads> quarter(tile * kTileTeams + team, number);
    const bf16* const source =
        op.q.row<bf16>(share.token + quarter.token) + quarter.head * op.keys.columns;
    fetch_rows<8>(target, team * kIndexWarpHeads + number * 2, source, quarter.heads_in(op, share));
  }

  // Copies 16 rows, of which those from `count` on are zeros. Each two go to neighbouring rows of
  // the target: the first two to `first`, and each next two kPairStep further.
  template <int kPairStep>
  __device__ void fetch_rows(Rows target, int first, const bf16* source, int count) const {
    constexpr int kRowsAtOnce = kWarp / Rows::kPieces;
    const int piece = static_cast<int>(threadIdx.x % Rows::kPieces);
    const int own = static_cast<int>(threadIdx.x % kWarp / Rows::kPieces);
    const uint32_t start = target.at(first + own / 2 * kPairStep + own % 2, piece);
    if (piece * 8 >= op.keys.columns) count = 0;
    source = ptx::settled(source + (own * op.keys.columns + piece * 8));
#pragma unroll
    for (int row = 0; row < kPageTokens; row += kRowsAtOnce) {
      ptx::copy_or_zero(Rows::moved(start, row / 2 * kPairStep, 0), source, own + row < count);
      source += kRowsAtOnce * op.keys.columns;
    }
  }
};

}  // namespace lockstep
