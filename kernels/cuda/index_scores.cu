// ScoreIndex on mma.sync, for any card and any run. A warp keeps its team's queries in registers,
// and the block's tiles of keys pass through a ring in shared memory.

#include <bit>

#include "kernels/cuda/index_kernels.h"
#include "kernels/cuda/index_tile.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/settle.cuh"

namespace lockstep {
namespace {

constexpr int kMaskThreads = 256;

// Streams a share through the ring: its tiles of queries, and then those of keys.
template <int kHeads, int kWidth>
class TileStream {
 public:
  using Fetcher = IndexFetcher<kHeads, kWidth>;
  using Rows = typename Fetcher::Rows;

  __device__ TileStream(const Fetcher& fetcher, uint32_t shared)
      : fetcher_(fetcher),
        shared_(shared),
        tile_(-fetcher.query_tiles()),
        page_(fetcher.page_of(fetcher.share.first_tile)) {}

  __device__ void start() {
#pragma unroll 1
    for (int i = 0; i < kIndexStages - 1; ++i) fetch();
  }

  // The whole block waits for the next tile, and lets go of the one before.
  __device__ Rows next() {
    ptx::await_copy_groups<kIndexStages - 2>();
    __syncthreads();
    fetch();
    return stage();
  }

 private:
  __device__ Rows stage() const { return {shared_ + stage_ * Fetcher::kTileBytes}; }

  __device__ void fetch() {
    if (tile_ < 0) {
      fetcher_.fetch_queries(stage(), tile_ + fetcher_.query_tiles());
    } else if (page_ >= 0) {
      fetcher_.fetch_keys(stage(), page_);
      page_ = fetcher_.page_of(fetcher_.share.first_tile + tile_ + 1);
    }
    ptx::close_copy_group();
    ++tile_;
    stage_ = stage_ + 1 == kIndexStages ? 0 : stage_ + 1;
  }

  Fetcher fetcher_;
  uint32_t shared_;
  int tile_;            // the next to fetch, counted from the first of keys
  PageId page_;         // of the next tile of keys, read a step early
  unsigned stage_ = 0;  // the next to fill, which after a fetch is the oldest
};

// What a warp knows of its team's tokens.
template <int kHeads, int kWidth>
struct TeamQueries {
  using Rows = SharedRows<kWidth * 2>;

  uint32_t operands[kTeamBlocks][kWidth / 32][4];  // each has two steps of 16
  float weights[kLaneHeads];

  __device__ void load_weights(const ScoreIndex& op, const IndexShare& share,
                               TeamQuarter<kHeads> quarter) {
    const int count = quarter.heads_in(op, share);
    const bf16* const first = op.weights.row<bf16>(share.token + quarter.token) + quarter.head;
    bf16 stored[kLaneHeads];
#pragma unroll
    for (int i = 0; i < kLaneHeads; ++i) stored[i] = i < count ? first[i] : bf16(0.0f);
#pragma unroll
    for (int i = 0; i < kLaneHeads; ++i) weights[i] = __bfloat162float(stored[i]);
  }

  __device__ void load_operands(Rows tile, int first_row) {
    const uint32_t own = tile.at(first_row + threadIdx.x % 8, threadIdx.x % kWarp / 8);
#pragma unroll
    for (int block = 0; block < kTeamBlocks; ++block) {
#pragma unroll
      for (int i = 0; i < kWidth / 32; ++i) {
        ptx::load_blocks(operands[block][i], Rows::moved(own, block * 8, i * 4));
      }
    }
  }

  // weigh_heads() of a page. `own` is the address of piece lane / 16 of its row lane % 16.
  __device__ float score(uint32_t own) const {
    float products[kTeamBlocks][4] = {};
#pragma unroll
    for (int step = 0; step < kWidth / 16; ++step) {
      uint32_t keys[4];
      ptx::load_blocks(keys, Rows::moved(own, 0, step * 2));
#pragma unroll
      for (int block = 0; block < kTeamBlocks; ++block) {
        const uint32_t* const operand = operands[block][step / 2] + step % 2 * 2;
        ptx::mma(products[block], keys, operand[0], operand[1]);
      }
    }
    return weigh_heads<kHeads>(products, weights);
  }
};

template <int kHeads, int kWidth>
__device__ void score_share(const ScoreIndex& op, const IndexShare& share, uint32_t shared) {
  using Rows = SharedRows<kWidth * 2>;
  const IndexFetcher<kHeads, kWidth> fetcher{op, share, PoolRate::of(op.rate)};
  const int team = fetcher.warp() & (share.teams - 1);
  const TeamQuarter<kHeads> quarter(team, threadIdx.x % 4);
  const int own_keys = fetcher.rate.rows_at(quarter.last_position(share));
  float* const out =
      ptx::settled(op.out.row<float>(share.token + (own_keys == 0 ? 0 : quarter.token)));

  TileStream<kHeads, kWidth> stream(fetcher, shared);
  ptx::await_earlier_kernels();
  stream.start();
  TeamQueries<kHeads, kWidth> queries{};
  queries.load_weights(op, share, quarter);
  for (int i = 0; i < fetcher.query_tiles(); ++i) {
    const Rows tile = stream.next();
    if (i == team / kTileTeams) queries.load_operands(tile, team % kTileTeams * kIndexWarpHeads);
  }

  // A team's warps have `teams` pages of each tile apiece.
  const int first_row = (fetcher.warp() - team) * kPageTokens;
  const bool has_tokens = TeamQuarter<kHeads>(team, 0).token < share.tokens;
  const int rows = has_tokens ? share.teams * kPageTokens : 0;
  for (int tile = share.first_tile; tile < share.end_tile; ++tile) {
    uint32_t own = stream.next().at(first_row + threadIdx.x % 16, threadIdx.x % kWarp / 16);
    const int first_key = tile * kIndexTileRows + first_row;
    const int end_key = min(first_key + rows, share.keys(fetcher.rate));
#pragma unroll 1
    for (int start = first_key; start < end_key; start += kPageTokens) {
      const float score = queries.score(own) * op.scale;
      if (const int key = start + scored_key(); key < own_keys) out[key] = score;
      own += kPageTokens / 8 * Rows::kGroupBytes;
    }
  }
}

template <int kHeads, int kWidth>
__global__ void __launch_bounds__(kIndexThreads, 1)
    score_index(const __grid_constant__ ScoreIndex op) {
  extern __shared__ __align__(128) std::byte shared[];
  const uint32_t tiles = ptx::shared_address(shared);
  for_each_share(op, IndexForm{kHeads, kWidth},
                 [&](const IndexShare& share) { score_share<kHeads, kWidth>(op, share, tiles); });
}

__global__ void __launch_bounds__(kMaskThreads) mask_scores(const __grid_constant__ ScoreIndex op) {
  const int token = static_cast<int>(blockIdx.x);
  begin_kernel();
  if (op.pages.is_padding(token)) return;
  float* const out = op.out.row<float>(token);
  const int keys = pooled_rows_at(op.pages.positions[token], op.rate);
  for (int64_t column = keys + blockIdx.y * kMaskThreads + threadIdx.x; column < op.out.columns;
       column += gridDim.y * kMaskThreads) {
    out[column] = -INFINITY;
  }
}

IndexKernel kernel_of(const IndexForm& form, bool pooled) {
  if (form.warpgroups) return warpgroup_index_kernel(form, pooled);
  if (form.width == 64) return form.heads == 32 ? score_index<32, 64> : score_index<64, 64>;
  return form.heads == 32 ? score_index<32, 128> : score_index<64, 128>;
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const ScoreIndex& op) {
  const IndexForm form =
      nearest_index_form(op.weights.columns, op.keys.columns, op.pages.longest_run, queue.gpu);
  LS_CHECK(op.weights.columns <= form.heads && op.keys.columns <= form.width);
  LS_CHECK(rows_aligned(op.q, 16) && rows_aligned(op.keys, 16));
  LS_CHECK(std::has_single_bit(static_cast<unsigned>(op.rate)));
  const IndexKernel kernel = kernel_of(form, op.rate > 1);
  // Here and not when the device opens, so that it cannot fail a model without an indexer.
  if (const cudaError_t error = cudaFuncSetAttribute(
          kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, form.shared_bytes())) {
    return error;
  }
  const int tokens = op.out.rows;
  const dim3 blocks(index_blocks(tokens, ceil_div(op.pages.context, op.rate), queue.gpu));
  const cudaError_t error = launch(queue, kernel, {blocks, kIndexThreads, form.shared_bytes()}, op);
  if (error || !op.mask) return error;
  const int slices =
      std::min(ceil_div(op.out.columns, kMaskThreads), ceil_div(queue.gpu.multiprocessors, tokens));
  return launch(queue, mask_scores, {dim3(tokens, slices), kMaskThreads}, op);
}

}  // namespace lockstep
