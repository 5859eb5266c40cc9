#pragma once

// How the blocks of ScoreIndex divide a call. Each lines up the runs' tiles by their cost and takes
// an equal stretch, so one launch suits any positions, and any mix of prompts and single tokens.

#include "kernels/cuda/pool_rate.cuh"
#include "kernels/cuda/ptx/overlap.cuh"
#include "kernels/cuda/scan.cuh"
#include "kernels/latent_ops.h"
#include "kernels/plan/index_tiling.h"

namespace lockstep {

inline constexpr int kIndexThreads = kIndexWarps * kWarp;

// A block's part of a run.
struct IndexShare {
  int token;  // the run's first
  int tokens;
  int position;  // of its first token
  int table;
  int teams;
  int first_tile;
  int end_tile;

  // Those of its last token.
  __device__ int keys(PoolRate rate) const { return rate.rows_at(position + tokens - 1); }
};

// The whole of the run that starts at `token`, or no tiles. A warp passes 32 neighbours.
__device__ inline IndexShare run_from(const ScoreIndex& op, int token, IndexForm form) {
  const TokenPages& pages = op.pages;
  const int tokens = op.out.rows;
  const int table = token < tokens ? pages.tables[token] : -1;
  const int position = token < tokens ? pages.positions[token] : 0;
  const int table_before = __shfl_up_sync(kAllLanes, table, 1);
  const int position_before = __shfl_up_sync(kAllLanes, position, 1);
  const bool follows =
      token % form.block_tokens() > 0 && table == table_before && position == position_before + 1;
  const unsigned followers = __ballot_sync(kAllLanes, follows) >> token % kWarp >> 1;
  if (follows || table < 0) return {};
  const int length = __ffs(static_cast<int>(~followers));
  const int keys = PoolRate::of(op.rate).rows_at(position + length - 1);
  const IndexRun run = IndexRun::of(form, length, max(keys - 1, 0));
  return {token, length, position, table, run.teams, 0, run.tiles};
}

// A whole kernel. The block calls work(share) for each of its shares, with a barrier before each
// call. This reads only step inputs, and leaves it to `work` to wait for the earlier kernels.
template <class Work>
__device__ inline void for_each_share(const ScoreIndex& op, IndexForm form, Work work) {
  __shared__ IndexShare current;
  const int thread = static_cast<int>(threadIdx.x);
  const int tokens = op.out.rows;
  ptx::admit_next_kernel();
  int cost = 0;
  for (int first = 0; first < tokens; first += kIndexThreads) {
    const IndexShare whole = run_from(op, first + thread, form);
    cost += IndexRun{whole.teams, whole.end_tile}.cost();
  }

  const int stretch = ceil_div(scan_block(cost).total, static_cast<int>(gridDim.x));
  int begin = stretch * static_cast<int>(blockIdx.x);  // from the first run not yet passed

  for (int first = 0; first < tokens && begin + stretch > 0; first += kIndexThreads) {
    IndexShare own = run_from(op, first + thread, form);
    const IndexRun run{own.teams, own.end_tile};
    const RunningSum costs = scan_block(run.cost());
    own.first_tile = run.tiles_before(begin - costs.before);
    own.end_tile = run.tiles_before(begin + stretch - costs.before);
    begin -= costs.total;
    const bool taken = own.first_tile < own.end_tile;
    const RunningSum turns = scan_block(taken);
    for (int turn = 0; turn < turns.total; ++turn) {
      if (taken && turn == turns.before) current = own;
      __syncthreads();
      const IndexShare share = current;
      work(share);
      __syncthreads();
    }
  }
  ptx::await_earlier_kernels();  // every token may be padding
}

}  // namespace lockstep
