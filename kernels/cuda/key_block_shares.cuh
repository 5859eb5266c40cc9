#pragma once

// How the thread blocks of ChooseKeyBlocks divide its scores. Each lines up the runs' key blocks by
// their cost and takes an equal stretch, so one launch suits any positions and any mix of runs.

#include "kernels/cuda/ptx/overlap.cuh"
#include "kernels/cuda/scan.cuh"
#include "kernels/key_block_ops.h"

namespace lockstep {

inline constexpr int kScoringWarps = 8;
inline constexpr int kScoringThreads = kScoringWarps * kWarp;
inline constexpr int kTeamQueries = 64;  // which fit in a warp's registers

// The tokens of an op whose scores fit in its scratch. Query r is KV head r % kv_heads of token
// r / kv_heads.
struct BlockScores {
  ChooseKeyBlocks op;
  int stride;      // floats from one query's scores to the next's; a multiple of 4
  int run_tokens;  // the most that share their keys

  __device__ float* of(int query) const {
    return reinterpret_cast<float*>(op.scratch.data) + int64_t{query} * stride;
  }

  // How many of a position's blocks have a score that matters. They are the first.
  __device__ int scored_blocks(int position) const {
    const int blocks = position / op.shape.block + 1;
    return blocks > op.shape.selected ? blocks - op.shape.local : 0;
  }
};

// Some key blocks for neighbouring tokens of one sequence.
struct BlockShare {
  int token;  // the first
  int tokens;
  int position;  // of the first token
  int table;
  int teams;  // of queries; a power of two
  int first_block;
  int end_block;

  // Up to four teams keep up with device memory.
  __device__ int block_cost() const { return max(teams, 4); }
};

// The whole of the run that starts at the thread's token, or no blocks. Has barriers.
__device__ inline BlockShare run_of_thread(const BlockScores& scores, int first_token) {
  __shared__ unsigned borders[kScoringWarps];  // a bit for each token that follows no other
  const TokenPages& pages = scores.op.pages;
  const int kv_heads = scores.op.shape.kv_heads;
  const int thread = static_cast<int>(threadIdx.x);
  const int token = first_token + thread;
  const int table = token < scores.op.q.rows ? pages.tables[token] : -1;
  const int position = token < scores.op.q.rows ? pages.positions[token] : 0;
  const bool follows = table >= 0 && thread % scores.run_tokens > 0 &&
                       pages.tables[token - 1] == table &&
                       pages.positions[token - 1] == position - 1;
  const unsigned of_warp = __ballot_sync(kAllLanes, !follows);
  __syncthreads();  // the previous call may still be reading
  if (thread % kWarp == 0) borders[thread / kWarp] = of_warp;
  __syncthreads();
  if (follows || table < 0) return {};

  int end = thread + 1;
  for (; end < kScoringThreads; end = (end / kWarp + 1) * kWarp) {
    if (const unsigned later = borders[end / kWarp] >> end % kWarp) {
      end += __ffs(static_cast<int>(later)) - 1;
      break;
    }
  }
  const int tokens = end - thread;
  int teams = 1;
  while (teams * kTeamQueries < tokens * kv_heads) teams *= 2;
  return {token, tokens, position, table, teams, 0, scores.scored_blocks(position + tokens - 1)};
}

// A whole kernel. The block calls work(share) for each of its shares, between barriers. This reads
// only step inputs, and leaves it to `work` to wait for the earlier kernels.
template <class Work>
__device__ inline void for_each_block_share(const BlockScores& scores, Work work) {
  __shared__ BlockShare current;
  const int tokens = scores.op.q.rows;
  // Loading the queries and filling the ring take as long as streaming about 256 keys.
  const int start_cost = ceil_div(1024, scores.op.shape.block);
  const auto cost_of = [&](const BlockShare& run) {
    return run.end_block > 0 ? start_cost + run.end_block * run.block_cost() : 0;
  };
  ptx::admit_next_kernel();
  int cost = 0;
  for (int first = 0; first < tokens; first += kScoringThreads) {
    cost += cost_of(run_of_thread(scores, first));
  }
  const int stretch = ceil_div(scan_block(cost).total, static_cast<int>(gridDim.x));

  int begin = stretch * static_cast<int>(blockIdx.x);  // from the first run not yet passed
  for (int first = 0; first < tokens && begin + stretch > 0; first += kScoringThreads) {
    BlockShare own = run_of_thread(scores, first);
    const RunningSum costs = scan_block(cost_of(own));
    const auto blocks_before = [&](int spent) {
      return min(own.end_block,
                 ceil_div(max(spent - costs.before - start_cost, 0), own.block_cost()));
    };
    own.first_block = blocks_before(begin);
    own.end_block = blocks_before(begin + stretch);
    begin -= costs.total;
    const bool taken = own.first_block < own.end_block;
    const RunningSum places = scan_block(taken);
    for (int i = 0; i < places.total; ++i) {
      if (taken && i == places.before) current = own;
      __syncthreads();
      work(BlockShare(current));
      __syncthreads();
    }
  }
  ptx::await_earlier_kernels();  // it may have had no share
}

}  // namespace lockstep
