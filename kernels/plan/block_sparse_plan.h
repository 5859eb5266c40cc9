#pragma once

#include <cstdint>

#include "base/range.h"
#include "kernels/plan/gpu_facts.h"

// How a GPU runs BlockSparseAttention and KeyBlockAttention.

namespace lockstep {

enum class Admission;  // of base/engine.h, which nvcc cannot compile

// On mma.sync, keys are taken this many at a time. On wgmma, a block at a time.
inline constexpr int kSparseStepKeys = 64;
// Of a paged list. Each has a softmax state of its own, so changing this changes the bits.
inline constexpr int kSparseSegmentKeys = 256;
// A token's query heads are taken this many at a time.
inline constexpr int kSparseTileHeads = 16;

inline constexpr int kSparseMostStages = 8;
inline constexpr int kSparseControlBytes = 384;  // of shared memory, after the stages
inline constexpr int kSparseMostSorted = 1024;

// Heads are padded to this.
constexpr int sparse_width(int head_dim) { return head_dim <= 64 ? 64 : 128; }
// What a segment leaves for one head: O, and then m, l and padding.
constexpr int sparse_partial_floats(int width) { return width + 4; }

// Where a block's scheduler gets its tiles. The bits do not depend on it.
enum class TileSupply : uint8_t {
  kCounter,        // an atomic counter, which an earlier kernel must clear
  kStride,         // its own number plus multiples of the grid, for a few tiles of one length
  kLaunchControl,  // the grid has a block for each tile, and blocks cancel those not yet started
};

struct SparseLaunch {
  TileSupply supply = TileSupply::kCounter;
  int tiles = 0;
  int blocks = 0;
  int stages = 0;  // each holds queries, keys or values
  int shared_bytes = 0;
};

struct BlockSparseRequest {
  int tiles = 0;
  int head_dim = 0;                 // 64 or 128
  int block = 0;                    // likewise
  Admission admission{};            // stable
  bool has_launch_control = false;  // whether the build holds that kernel for this card
};

struct BlockSparsePlan {
  bool warpgroups = false;
  SparseLaunch launch;
  // The last so many tiles are handed out longest first. The others keep their order, in which
  // neighbours find one head's keys in L2.
  int sorted = 0;
};

BlockSparsePlan plan_block_sparse(const BlockSparseRequest& request, const GpuFacts& gpu);

struct KeyBlockRequest {
  int lists = 0;  // one for each token and kSparseTileHeads of a KV head's queries
  int keys = 0;   // of a full list
  int head_dim = 0;
  int64_t scratch_bytes = 0;
};

// Every plan gives the same bits.
struct KeyBlockPlan {
  int pieces = 1;  // tiles of a list: one, or one for each segment, which another kernel merges
  SparseLaunch launch;
};

KeyBlockPlan plan_key_blocks(const KeyBlockRequest& request, const GpuFacts& gpu);

}  // namespace lockstep
