#pragma once

#include <cstdint>

#include "base/range.h"
#include "kernels/plan/latent_segments.h"

// How the kernels of latent attention divide their work, and lay out shared memory and the op's
// scratch.

namespace lockstep {

// The heads of one tensor-core instruction.
inline constexpr int kLatentHeadGroup = 16;
// A block that takes this many heads runs on wgmma.
inline constexpr int kLatentGroupHeads = 64;
inline constexpr int kLatentThreads = 256;

// A task is one part of one token's rows, for `tile_heads` heads. Blocks take tasks in turn.
struct LatentPlan {
  int tile_heads = 0;  // 16 or 32 on mma.sync, or 64 on wgmma
  int stages = 0;      // tiles of rows in shared memory; with one, copies overlap no product
  int parts = 0;       // the most that a token has. One is the fused form.
  int blocks = 0;

  bool operator==(const LatentPlan&) const = default;
};

// Offsets in the shared memory of a block of LatentAttention. The queries come first.
struct LatentBlockMemory {
  int row = 0;  // elements
  int heads = 0;
  int stages = 0;

  // The swizzle needs whole runs of 128 bytes.
  constexpr int row_bytes() const { return round_up(2 * row, 128); }
  constexpr int tile_bytes() const { return kLatentTile * row_bytes(); }
  // So many rows have their slots looked up at once.
  constexpr int window() const { return heads > kLatentHeadGroup ? 2048 : 1024; }
  // What warps pass to each other for each head and tile: maxima, weights and their sums.
  constexpr int exchange_bytes() const { return heads < kLatentGroupHeads ? heads * 256 : 0; }

  constexpr int slots() const { return heads * row_bytes() + stages * tile_bytes(); }
  constexpr int exchange() const { return slots() + window() * 4; }
  constexpr int bytes() const { return exchange() + exchange_bytes(); }
};

// A head's softmax state in the scratch is O, m and l, padded to whole sectors.
constexpr int latent_state_floats(int latent) { return latent + 8; }

// With 64 heads a segment's O takes half of the registers, so the merged O of the segments before
// it does not fit beside it. Each thread holds this many of its 32 blocks of four floats, and keeps
// the rest in the scratch.
inline constexpr int kHeldTotalBlocks = 16;
inline constexpr int64_t kParkedTotalBytes = (32 - kHeldTotalBlocks) * 16 * kLatentThreads;

// The scratch starts with the blocks' parked totals. The parts' states follow, from here.
constexpr int64_t first_state_byte(const LatentPlan& plan) {
  return plan.tile_heads == kLatentGroupHeads ? plan.blocks * kParkedTotalBytes : 0;
}

// A block holds one slab of one head's weights, and walks a run of the tokens.
struct ProjectionPlan {
  int slabs = 0;  // of each head
  int tile_tokens = 0;
  int run_tokens = 0;  // whole tiles
  int shared_bytes = 0;

  bool operator==(const ProjectionPlan&) const = default;
};

// The projections hold weights and tokens in panels of 128 columns. Rows are padded against bank
// conflicts, which also makes room in eight of them for any unit of a blocked type.
inline constexpr int kPanelColumns = 128;
inline constexpr int kPanelRowBytes = 2 * kPanelColumns + 16;

// The outputs that a block of each projection makes.
inline constexpr int kAbsorbedOutputs = kPanelColumns;
inline constexpr int kExpandedOutputs = 64;

// A block takes tokens so many at a time.
inline constexpr int kFewProjectedTokens = 16;
inline constexpr int kManyProjectedTokens = 64;

// The panels of tokens in a block's ring. With few tokens a whole latent is on its way at once.
constexpr int projection_stages(int tile_tokens) {
  return tile_tokens == kFewProjectedTokens ? 5 : 2;
}

}  // namespace lockstep
