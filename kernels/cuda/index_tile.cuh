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

  // Its lanes store the scores of keys up to this position. It is -1 if they store none.
  __device__ int last_position(const IndexShare& share) const {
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
  PoolRate rate;  // op.rate. Where it is a constant, the other way of fetching keys costs nothing.

  __device__ static int warp() { return static_cast<int>(threadIdx.x / kWarp); }

  __device__ int query_tiles() const { return ceil_div(share.tokens * kHeads, kIndexTileRows); }

  // A warp has 16 keys of each tile. Pooled ones lie in several pages, and a lane looks for one.
  __device__ int own_key(int tile) const {
    return tile * kIndexTileRows + warp() * kPageTokens +
           static_cast<int>(threadIdx.x % kPageTokens);
  }

  // The page of the lane's key in a tile, or -1 for the whole warp.
  __device__ PageId page_of(int tile) const {
    const int keys = share.keys(rate);
    const bool needed = tile < share.end_tile && (tile * kIndexWarps + warp()) * kPageTokens < keys;
    const unsigned position = rate.last_position(min(own_key(tile), keys - 1));
    const int page = rate.shift == 0 ? tile * kIndexWarps + warp() : position / kPageTokens;
    return needed ? op.pages.pages[share.table + page] : -1;
  }

  __device__ void fetch_keys(Rows target, PageId page) const {
    const int first = warp() * kPageTokens;
    if (rate.shift == 0) {
      return fetch_neighbours<2>(target, first, op.keys.row<bf16>(int64_t{page} * kPageTokens),
                                 kPageTokens);
    }
    // Where a key lies within its page is the same in every tile.
    const int slot = rate.slot(page, own_key(0));
    const bf16* const pieces = op.keys.row<bf16>(0) + own_piece() * 8;
    fetch_rows<2>(target, first, kPageTokens, [&](int row) {
      return pieces + int64_t{__shfl_sync(kAllLanes, slot, own_row() + row)} * op.keys.columns;
    });
  }

  // The warp fetches one quarter of one team.
  __device__ void fetch_queries(Rows target, int tile) const {
    const int team = warp() / 4, number = warp() % 4;
    const TeamQuarter<kHeads> quarter(tile * kTileTeams + team, number);
    const bf16* const source =
        op.q.row<bf16>(share.token + quarter.token) + quarter.head * op.keys.columns;
    fetch_neighbours<8>(target, team * kIndexWarpHeads + number * 2, source,
                        quarter.heads_in(op, share));
  }

  static constexpr int kRowsAtOnce = kWarp / Rows::kPieces;
  __device__ static int own_piece() { return static_cast<int>(threadIdx.x % Rows::kPieces); }
  __device__ static int own_row() { return static_cast<int>(threadIdx.x % kWarp / Rows::kPieces); }

  // Copies 16 rows, of which those from `count` on are zeros. Each two go to neighbouring rows of
  // the target: the first two to `first`, and each next two kPairStep further. source_of(row) is
  // the lane's piece of row own_row() + row.
  template <int kPairStep, class Source>
  __device__ void fetch_rows(Rows target, int first, int count, Source source_of) const {
    const int own = own_row();
    const uint32_t start = target.at(first + own / 2 * kPairStep + own % 2, own_piece());
    if (own_piece() * 8 >= op.keys.columns) count = 0;
#pragma unroll
    for (int row = 0; row < kPageTokens; row += kRowsAtOnce) {
      ptx::copy_or_zero(Rows::moved(start, row / 2 * kPairStep, 0), source_of(row),
                        own + row < count);
    }
  }

  template <int kPairStep>
  __device__ void fetch_neighbours(Rows target, int first, const bf16* source, int count) const {
    source = ptx::settled(source + (own_row() * op.keys.columns + own_piece() * 8));
    fetch_rows<kPairStep>(target, first, count, [&](int) {
      const bf16* const piece = source;
      source += kRowsAtOnce * op.keys.columns;
      return piece;
    });
  }
};

}  // namespace lockstep
