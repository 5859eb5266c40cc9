#pragma once

// The scores of ChooseKeyBlocks, on mma.sync. A warp keeps a team of queries in registers, as the
// rows of a product whose columns are keys, and so holds a block's running maxima by itself.
//
// A share's blocks are cut into 8 / teams streams, each with a warp for every team. A stage of the
// ring has a page for each warp to fetch, and every warp of a stream reads all of that stream's.
// One token thus has eight streams and no barrier, and 128 tokens of a prompt share one.
//
// Heads are padded with zeros to 128. A product takes each 32 dimensions in two steps: the first
// four of each eight, and then the others. That is so in every launch, and a maximum is exact.

#include "kernels/cuda/key_block_shares.cuh"
#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/ptx/settle.cuh"
#include "kernels/cuda/ptx/shared_load.cuh"
#include "kernels/cuda/values.cuh"

namespace lockstep {

inline constexpr int kScoredWidth = 128;
inline constexpr int kScoredRowBytes = kScoredWidth * 2;
inline constexpr int kScoredPageBytes = kPageTokens * kScoredRowBytes;
inline constexpr int kScoringStageBytes = kScoringWarps * kScoredPageBytes;
inline constexpr int kFewScoringStages = 3;
inline constexpr int kManyScoringStages = 5;

struct ScoringRing {
  uint32_t start;  // on 128 bytes
  int stages;

  // Odd rows swap their neighbouring 64 bytes, so that two rows' pieces fall in different banks.
  __device__ static uint32_t offset(unsigned row, unsigned piece) {
    return row * kScoredRowBytes + (piece ^ row % 2 * 4) * 16;
  }
};

// A warp's place among a share's streams. Pages count from the start of the sequence.
struct StreamPlace {
  int team;
  int first_page, end_page;
  int steps;  // of the longest stream

  __device__ StreamPlace(const BlockShare& share, int block_pages) {
    const int warp = static_cast<int>(threadIdx.x / kWarp);
    const int blocks = ceil_div(share.end_block - share.first_block, kScoringWarps / share.teams);
    const int first = share.first_block + warp / share.teams * blocks;
    const int last_position = share.position + share.tokens - 1;
    team = warp % share.teams;
    first_page = first * block_pages;
    end_page =
        min(min(first + blocks, share.end_block) * block_pages, last_position / kPageTokens + 1);
    steps = ceil_div(blocks * block_pages, share.teams);
  }
};

// Copies a warp's pages through the ring.
class PageFeed {
 public:
  __device__ PageFeed(const ChooseKeyBlocks& op, const BlockShare& share, const StreamPlace& place,
                      ScoringRing ring)
      : op_(op),
        ring_(ring),
        table_(share.table),
        page_(place.first_page + place.team + static_cast<int>(threadIdx.x % kWarp) * share.teams),
        end_page_(place.end_page),
        teams_(share.teams) {
    ids_ = read_ids();
    next_ids_ = read_ids();
  }

  __device__ void start() {
#pragma unroll 1
    for (int i = 0; i < ring_.stages - 1; ++i) fetch();
  }

  // Waits for the next stage and lets go of the one before, with the whole block if `kTogether`.
  template <bool kTogether>
  __device__ uint32_t next() {
    ring_.stages == kFewScoringStages ? ptx::await_copy_groups<kFewScoringStages - 2>()
                                      : ptx::await_copy_groups<kManyScoringStages - 2>();
    kTogether ? __syncthreads() : __syncwarp();
    fetch();
    return stage();
  }

 private:
  __device__ uint32_t stage() const { return ring_.start + stage_ * kScoringStageBytes; }

  // Each lane has the page of one of 32 steps, or -1.
  __device__ PageId read_ids() {
    const PageId id = page_ < end_page_ ? op_.pages.pages[table_ + page_] : -1;
    page_ += kWarp * teams_;
    return id;
  }

  __device__ void fetch() {
    const int width = op_.keys.columns;
    const int row = static_cast<int>(threadIdx.x % kWarp / 16);
    const int piece = static_cast<int>(threadIdx.x % 16);
    if (const PageId id = __shfl_sync(kAllLanes, ids_, step_); id >= 0) {
      const bf16* const source = op_.keys.row<bf16>(int64_t{id} * kPageTokens + row) + piece * 8;
      const uint32_t target =
          stage() + threadIdx.x / kWarp * kScoredPageBytes + ScoringRing::offset(row, piece);
#pragma unroll
      for (int i = 0; i < kPageTokens; i += 2) {
        ptx::copy_or_zero(target + i * kScoredRowBytes, source + i * width, piece * 8 < width);
      }
    }
    ptx::close_copy_group();
    stage_ = stage_ + 1 == ring_.stages ? 0 : stage_ + 1;
    if (++step_ < kWarp) return;
    step_ = 0;
    ids_ = next_ids_;
    next_ids_ = read_ids();
  }

  const ChooseKeyBlocks& op_;
  ScoringRing ring_;
  int table_, page_, end_page_, teams_;
  PageId ids_, next_ids_;
  int step_ = 0;   // whose lane has the next page
  int stage_ = 0;  // the next to fill, which after a fetch is the oldest
};

// A warp's first kTiles tiles of 16 queries. A lane has two rows of each.
template <int kTiles>
class BlockMaxima {
 public:
  __device__ BlockMaxima(const ChooseKeyBlocks& op, const BlockShare& share, int team)
      : first_query_(team * kTeamQueries + static_cast<int>(threadIdx.x % kWarp / 4)),
        queries_(share.tokens * op.shape.kv_heads) {
    const int width = op.shape.index_dim;
#pragma unroll
    for (int row = 0; row < 2 * kTiles; ++row) {
      const int own = min(query(row), queries_ - 1);
      const int token = own / op.shape.kv_heads;
      const bf16* const head =
          op.q.row<bf16>(share.token + token) + (own - token * op.shape.kv_heads) * width;
#pragma unroll
      for (int i = 0; i < kSteps / 2; ++i) {
        const int first = i * 32 + static_cast<int>(threadIdx.x % 4) * 8;
        const uint4 words = *reinterpret_cast<const uint4*>(head + min(first, width - 8));
        // The mask also moves the words into an operand's order. If they were only loaded, the
        // compiler would do that before every product.
        const uint32_t mask = ptx::settled(first < width ? ~0u : 0u);
        auto& operands = operands_[row / 2];
        operands[2 * i][row % 2] = words.x & mask;
        operands[2 * i][2 + row % 2] = words.y & mask;
        operands[2 * i + 1][row % 2] = words.z & mask;
        operands[2 * i + 1][2 + row % 2] = words.w & mask;
      }
      best_[row] = -INFINITY;
    }
  }

  // The page's first key is `lead` positions after the share's first token.
  __device__ void add_page(uint32_t page, int lead, int kv_heads) {
    const uint32_t own = page + ScoringRing::offset(threadIdx.x % kWarp / 4, threadIdx.x % 4);
    float products[2][kTiles][4] = {};
#pragma unroll
    for (int i = 0; i < kSteps / 2; ++i) {
      uint32_t keys[2][4];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        ptx::load_shared<16>(keys[half],
                             (own ^ i % 2 * 64) + i / 2 * 128 + half * 8 * kScoredRowBytes);
      }
#pragma unroll
      for (int n = 0; n < 4 * kTiles; ++n) {
        const int tile = n % kTiles, half = n / kTiles % 2, step = n / kTiles / 2;
        ptx::mma(products[half][tile], operands_[tile][2 * i + step], keys[half][2 * step],
                 keys[half][2 * step + 1]);
      }
    }
    if (lead + kPageTokens > 1) {
      each_product(products, [&](float& product, int row, int key) {
        if ((lead + key) * kv_heads > query(row)) product = -INFINITY;
      });
    }
    each_product(products,
                 [&](float product, int row, int) { best_[row] = fmaxf(best_[row], product); });
  }

  // Stores the maxima as the scores of `block`, and starts anew.
  __device__ void finish_block(const BlockScores& scores, int first_token, int block) {
#pragma unroll
    for (int row = 0; row < 2 * kTiles; ++row) {
      const float best = reduce_lanes<4>(best_[row], [](float a, float b) { return fmaxf(a, b); });
      if (threadIdx.x % 4 == 0 && query(row) < queries_) {
        scores.of(first_token * scores.op.shape.kv_heads + query(row))[block] = best;
      }
      best_[row] = -INFINITY;
    }
  }

 private:
  static constexpr int kSteps = kScoredWidth / 16;

  // Among the share's.
  __device__ int query(int row) const { return first_query_ + row * 8; }

  template <class Visit>
  __device__ static void each_product(float (&products)[2][kTiles][4], Visit visit) {
#pragma unroll
    for (int n = 0; n < 8 * kTiles; ++n) {
      const int i = n % 4, tile = n / 4 % kTiles, half = n / 4 / kTiles;
      visit(products[half][tile][i], 2 * tile + i / 2,
            half * 8 + static_cast<int>(threadIdx.x % 4) * 2 + i % 2);
    }
  }

  int first_query_, queries_;
  uint32_t operands_[kTiles][kSteps][4];
  float best_[2 * kTiles];
};

// With one tile, the share has one team.
template <int kTiles>
__device__ inline void score_block_share(const BlockScores& scores, const BlockShare& share,
                                         ScoringRing ring) {
  const ChooseKeyBlocks& op = scores.op;
  const int teams = kTiles == 1 ? 1 : share.teams;
  const int block_pages = op.shape.block / kPageTokens;
  const StreamPlace place(share, block_pages);
  PageFeed feed(op, share, place, ring);
  ptx::await_earlier_kernels();
  feed.start();
  BlockMaxima<kTiles> maxima(op, share, place.team);

  const bool has_queries = place.team * kTeamQueries < share.tokens * op.shape.kv_heads;
  const uint32_t stream_offset = (threadIdx.x / kWarp - place.team) * kScoredPageBytes;
  int page = place.first_page;
  int block = page / block_pages;
#pragma unroll 1
  for (int step = 0; step < place.steps; ++step) {
    uint32_t address = feed.next<(kTiles > 1)>() + stream_offset;
    const int end = has_queries ? min(page + teams, place.end_page) : 0;
#pragma unroll 1
    for (; page < end; address += kScoredPageBytes) {
      maxima.add_page(address, page * kPageTokens - share.position, op.shape.kv_heads);
      if (++page == min((block + 1) * block_pages, place.end_page)) {
        maxima.finish_block(scores, share.token, block++);
      }
    }
  }
}

}  // namespace lockstep
