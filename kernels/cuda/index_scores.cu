// ScoreIndex on mma.sync. A warp keeps 64 heads of queries in registers, as the columns of its
// products, and pages of keys pass through as the rows. The heads are dealt to the columns so that
// a lane has 16 neighbours of one token, which it weighs and sums by itself.
//
// The arithmetic, wherever a token is in a call:
//   - a dot product walks the head in order, 16 at a time;
//   - each 16 heads are summed in order from zero, as sum = fma(weight, max(product, 0), sum);
//   - those sums are added as (s0 + s1) + (s2 + s3), or s0 + s1, and multiplied by the scale.

#include "kernels/cuda/attention_format.cuh"
#include "kernels/cuda/index_shares.cuh"
#include "kernels/cuda/latent_kernels.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/settle.cuh"

namespace lockstep {
namespace {

constexpr int kLaneHeads = 16;
constexpr int kColumnBlocks = kIndexWarpHeads / 8;
constexpr int kTileTeams = kIndexTileRows / kIndexWarpHeads;  // whose queries fill a tile
constexpr int kMaskThreads = 256;

__device__ int lane_number() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ int warp_number() { return static_cast<int>(threadIdx.x / kWarp); }

// The first token and head of the columns that lanes with this lane % 4 hold in a team. Column c of
// block b is theirs if c / 2 == quarter, and is head + 2 * b + c % 2.
template <int kHeads>
struct LaneColumns {
  static constexpr int kTokenLanes = kHeads / kLaneHeads;

  int token, head;

  __device__ LaneColumns(int team, int quarter)
      : token((team * 4 + quarter) / kTokenLanes), head(quarter % kTokenLanes * kLaneHeads) {}
};

// Streams a share through shared memory: its tiles of queries, and then those of keys.
template <int kHeads, int kWidth>
class TileStream {
 public:
  using Rows = SharedRows<kWidth * 2>;

  __device__ TileStream(const ScoreIndex& op, const IndexShare& share, uint32_t shared)
      : op_(op),
        share_(share),
        shared_(shared),
        query_tiles_(ceil_div(share.tokens * kHeads, kIndexTileRows)),
        tile_(share.first_tile - query_tiles_),
        page_(page_of(share.first_tile)) {}

  __device__ int query_tiles() const { return query_tiles_; }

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
  __device__ Rows stage() const { return {shared_ + stage_ * kIndexTileRows * kWidth * 2}; }

  // The warp's page of a tile, or -1.
  __device__ PageId page_of(int tile) const {
    const int page = tile * kIndexWarps + warp_number();
    const bool needed = tile < share_.end_tile && page * kPageTokens <= share_.last_position();
    return needed ? op_.pages.pages[share_.table + page] : -1;
  }

  // Copies 16 rows, of which those from `count` on are zeros. Each two go to neighbouring rows of
  // the tile: the first two to `first`, and each next two kPairStep further.
  template <int kPairStep>
  __device__ void fetch_rows(const bf16* source, int count, int first) const {
    const int piece = lane_number() % Rows::kPieces, own = lane_number() / Rows::kPieces;
    const uint32_t target = stage().at(first + own / 2 * kPairStep + own % 2, piece);
    if (piece * 8 >= op_.keys.columns) count = 0;
#pragma unroll
    for (int row = 0; row < kPageTokens; row += kWarp / Rows::kPieces) {
      const bool copy = own + row < count;
      const int at = (own + row) * op_.keys.columns + piece * 8;
      ptx::copy_or_zero(Rows::moved(target, row / 2 * kPairStep, 0), source + (copy ? at : 0),
                        copy);
    }
  }

  // The warp fetches the heads of one quarter of one team.
  __device__ void fetch_queries(int tile) const {
    const int team = warp_number() / 4, quarter = warp_number() % 4;
    const LaneColumns<kHeads> columns(tile * kTileTeams + team, quarter);
    const int count = columns.token < share_.tokens ? op_.weights.columns - columns.head : 0;
    const bf16* source = op_.q.row<bf16>(share_.token);
    if (count > 0) source += columns.token * op_.q.stride + columns.head * op_.keys.columns;
    fetch_rows<8>(source, count, team * kIndexWarpHeads + quarter * 2);
  }

  __device__ void fetch() {
    if (tile_ < share_.first_tile) {
      fetch_queries(tile_ - share_.first_tile + query_tiles_);
    } else if (page_ >= 0) {
      fetch_rows<2>(op_.keys.row<bf16>(int64_t{page_} * kPageTokens), kPageTokens,
                    warp_number() * kPageTokens);
      page_ = page_of(tile_ + 1);
    }
    ptx::close_copy_group();
    ++tile_;
    stage_ = stage_ + 1 == kIndexStages ? 0 : stage_ + 1;
  }

  const ScoreIndex& op_;
  const IndexShare& share_;
  uint32_t shared_;
  int query_tiles_;
  int tile_;            // the next to fetch; those of queries are numbered before the first of keys
  PageId page_;         // of the next tile of keys, read a step early
  unsigned stage_ = 0;  // the next to fill, which after a fetch is the oldest
};

// What a warp knows of its team's tokens.
template <int kHeads, int kWidth>
struct TeamQueries {
  using Rows = SharedRows<kWidth * 2>;
  using Columns = LaneColumns<kHeads>;

  uint32_t operands[kColumnBlocks][kWidth / 32][4];  // each has two steps of 16
  float weights[kLaneHeads];

  __device__ void load_weights(const ScoreIndex& op, const IndexShare& share, Columns columns) {
    const int count = columns.token < share.tokens ? op.weights.columns - columns.head : 0;
    const bf16* const first = op.weights.row<bf16>(share.token + columns.token) + columns.head;
    bf16 stored[kLaneHeads];
#pragma unroll
    for (int i = 0; i < kLaneHeads; ++i) stored[i] = i < count ? first[i] : bf16(0.0f);
#pragma unroll
    for (int i = 0; i < kLaneHeads; ++i) weights[i] = __bfloat162float(stored[i]);
  }

  __device__ void load_operands(Rows tile, int first_row) {
    const uint32_t own = tile.at(first_row + lane_number() % 8, lane_number() / 8);
#pragma unroll
    for (int block = 0; block < kColumnBlocks; ++block) {
#pragma unroll
      for (int i = 0; i < kWidth / 32; ++i) {
        ptx::load_blocks(operands[block][i], Rows::moved(own, block * 8, i * 4));
      }
    }
  }

  // The unscaled score of the lane's token, for key lane / 4 + lane % 2 * 8 of a page. `own` is the
  // address of piece lane / 16 of the page's row lane % 16.
  __device__ float score(uint32_t own) const {
    float products[kColumnBlocks][4] = {};
#pragma unroll
    for (int step = 0; step < kWidth / 16; ++step) {
      uint32_t keys[4];
      ptx::load_blocks(keys, Rows::moved(own, 0, step * 2));
#pragma unroll
      for (int block = 0; block < kColumnBlocks; ++block) {
        const uint32_t* const operand = operands[block][step / 2] + step % 2 * 2;
        ptx::mma(products[block], keys, operand[0], operand[1]);
      }
    }
    float low = 0, high = 0;  // for the keys lane / 4, and 8 more
#pragma unroll
    for (int head = 0; head < kLaneHeads; ++head) {
      low = fmaf(weights[head], fmaxf(products[head / 2][head % 2], 0.0f), low);
      high = fmaf(weights[head], fmaxf(products[head / 2][2 + head % 2], 0.0f), high);
    }
    const bool odd = threadIdx.x % 2;
    float sum = (odd ? high : low) + __shfl_xor_sync(kAllLanes, odd ? low : high, 1);
    if constexpr (Columns::kTokenLanes == 4) sum += __shfl_xor_sync(kAllLanes, sum, 2);
    return sum;
  }
};

template <int kHeads, int kWidth>
__device__ void score_share(const ScoreIndex& op, const IndexShare& share, uint32_t shared) {
  using Rows = SharedRows<kWidth * 2>;
  const int lane = lane_number();
  const int team = warp_number() & (share.teams - 1);
  const LaneColumns<kHeads> columns(team, lane % 4);
  const bool team_has_tokens = LaneColumns<kHeads>(team, 0).token < share.tokens;
  const bool stores = columns.token < share.tokens && columns.head < 2 * kLaneHeads;
  const int position = stores ? share.position + columns.token : -1;
  float* const out = ptx::settled(op.out.row<float>(share.token + (stores ? columns.token : 0)));

  TileStream<kHeads, kWidth> stream(op, share, shared);
  ptx::await_earlier_kernels();
  stream.start();
  TeamQueries<kHeads, kWidth> queries{};
  queries.load_weights(op, share, columns);
  for (int i = 0; i < stream.query_tiles(); ++i) {
    const Rows tile = stream.next();
    if (i == team / kTileTeams) queries.load_operands(tile, team % kTileTeams * kIndexWarpHeads);
  }

  // A team's warps have `teams` pages of each tile apiece.
  const int first_row = (warp_number() - team) * kPageTokens;
  const int rows = team_has_tokens ? share.teams * kPageTokens : 0;
  for (int tile = share.first_tile; tile < share.end_tile; ++tile) {
    uint32_t own = stream.next().at(first_row + lane % 16, lane / 16);
    const int first_key = tile * kIndexTileRows + first_row;
    const int end_key = min(first_key + rows, share.last_position() + 1);
#pragma unroll 1
    for (int start = first_key; start < end_key; start += kPageTokens) {
      const float score = queries.score(own) * op.scale;
      const int key = start + lane / 4 + lane % 2 * 8;
      if (key <= position) out[key] = score;
      own += kPageTokens / 8 * Rows::kGroupBytes;
    }
  }
}

template <int kHeads, int kWidth>
__global__ void __launch_bounds__(kIndexThreads, 1)
    score_index(const __grid_constant__ ScoreIndex op) {
  extern __shared__ __align__(128) std::byte shared[];
  const uint32_t tiles = ptx::shared_address(shared);
  ptx::admit_next_kernel();
  for_each_share(op.pages, op.out.rows, IndexForm{kHeads, kWidth},
                 [&](const IndexShare& share) { score_share<kHeads, kWidth>(op, share, tiles); });
  ptx::await_earlier_kernels();  // every token may be padding
}

__global__ void __launch_bounds__(kMaskThreads) mask_scores(const __grid_constant__ ScoreIndex op) {
  const int token = static_cast<int>(blockIdx.x);
  begin_kernel();
  if (op.pages.is_padding(token)) return;
  float* const out = op.out.row<float>(token);
  for (int64_t column = op.pages.positions[token] + 1 + blockIdx.y * kMaskThreads + threadIdx.x;
       column < op.out.columns; column += gridDim.y * kMaskThreads) {
    out[column] = -INFINITY;
  }
}

template <int kHeads>
auto kernel_of(const IndexForm& form) {
  return form.width == 64 ? score_index<kHeads, 64> : score_index<kHeads, 128>;
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const ScoreIndex& op) {
  const IndexForm form = IndexForm::nearest(op.weights.columns, op.keys.columns);
  LS_CHECK(op.weights.columns <= form.heads && op.keys.columns <= form.width);
  LS_CHECK(rows_aligned(op.q, 16) && rows_aligned(op.keys, 16));
  const auto kernel = form.heads == 32 ? kernel_of<32>(form) : kernel_of<64>(form);
  // Here and not when the device opens, so that it cannot fail a model without an indexer.
  if (const cudaError_t error = cudaFuncSetAttribute(
          kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, form.shared_bytes())) {
    return error;
  }
  const int tokens = op.out.rows;
  const dim3 blocks(index_blocks(tokens, op.pages.context, queue.gpu));
  const cudaError_t error = launch(queue, kernel, {blocks, kIndexThreads, form.shared_bytes()}, op);
  if (error || !op.mask) return error;
  const int slices =
      std::min(ceil_div(op.out.columns, kMaskThreads), ceil_div(queue.gpu.multiprocessors, tokens));
  return launch(queue, mask_scores, {dim3(tokens, slices), kMaskThreads}, op);
}

}  // namespace lockstep
