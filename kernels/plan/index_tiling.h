#pragma once

#include <algorithm>
#include <cstdint>

#include "base/cache_group.h"
#include "base/range.h"
#include "kernels/plan/gpu_facts.h"
#include "kernels/plan/latent_shape.h"

// How a GPU divides the indexer's work. None of it changes a result.

namespace lockstep {

// ScoreIndex streams tiles of keys through shared memory, a page for each warp to fetch.
inline constexpr int kIndexWarps = 8;
inline constexpr int kIndexTileRows = kIndexWarps * kPageTokens;
inline constexpr int kIndexStages = 3;
inline constexpr int kIndexWarpgroupStages = 2;
// Queries are multiplied in teams of this many heads, which fit in a warp's registers.
inline constexpr int kIndexWarpHeads = 64;
inline constexpr int kIndexWidth = 128;    // of the widest head
inline constexpr int kIndexWidthStep = 8;  // rows are copied in pieces of 16 bytes

// One instantiation of a kernel of ScoreIndex. Fewer or narrower heads are padded with zeros.
struct IndexForm {
  int heads = 0;
  int width = 0;
  bool warpgroups = false;  // wgmma, or else mma.sync

  constexpr int warp_tokens() const { return kIndexWarpHeads / heads; }
  constexpr int block_tokens() const { return kIndexWarps * warp_tokens(); }
  constexpr int shared_bytes() const {
    const int rows = warpgroups ? kIndexWarpgroupStages * kIndexTileRows + block_tokens() * heads
                                : kIndexStages * kIndexTileRows;
    return rows * width * 2;
  }

  bool operator==(const IndexForm&) const = default;
};

// The form for this geometry, if any can take it, in a call whose longest run is as given.
IndexForm nearest_index_form(int heads, int head_dim, int longest_run, const GpuFacts& gpu);

// The blocks of ScoreIndex. They read the positions, and take equal shares of the runs' cost.
int index_blocks(int tokens, int context, const GpuFacts& gpu);

// Up to IndexForm::block_tokens() neighbours of one sequence, which share their tiles of keys.
// Costs are in the time that a block takes over a page for each warp.
struct IndexRun {
  static constexpr int kStartCost = 4;      // of loading the queries
  static constexpr int kLeastTileCost = 3;  // of reading a tile from device memory

  int teams = 0;  // a power of two
  int tiles = 0;

  static constexpr IndexRun of(const IndexForm& form, int tokens, int last_key) {
    int teams = 1;
    while (teams * form.warp_tokens() < tokens) teams *= 2;
    return {teams, last_key / kIndexTileRows + 1};
  }

  constexpr int tile_cost() const { return teams > kLeastTileCost ? teams : kLeastTileCost; }
  constexpr int cost() const { return tiles > 0 ? kStartCost + tiles * tile_cost() : 0; }

  // How many tiles begin before `spent` of the run's cost, which may be any number.
  constexpr int tiles_before(int spent) const {
    return spent <= kStartCost ? 0 : std::min(tiles, ceil_div(spent - kStartCost, tile_cost()));
  }
};

// SelectTop chooses among kSelectCapacity values at once. Above a longer row it builds levels, each
// of the maxima of groups of the one below. The best k values lie in the best k groups.
inline constexpr int kSelectGroup = 8;
inline constexpr int kSelectCapacity = kSelectGroup * kMaxSelected;
inline constexpr int kMaximaThreads = 256;
inline constexpr int kMaximaPerThread = 2;       // in flight
inline constexpr int kResidentMaximaBlocks = 6;  // on a multiprocessor of any card

// Level 0 is the row. The others follow each other in its scratch memory.
struct SelectLevel {
  int size = 0;
  int start = 0;  // in floats
  int end = 0;

  constexpr bool is_top() const { return size <= kSelectCapacity; }

  constexpr SelectLevel above() const {
    const int groups = (size - 1) / kSelectGroup + 1;
    return {groups, end, end + round_up(groups, kSelectGroup)};
  }
};

struct SelectPlan {
  int row_floats = 0;     // of scratch memory; 0 if no row can need a level
  int rows = 0;           // in one launch; 0 if the scratch memory is too small for one
  int maxima_blocks = 0;  // for each row

  bool operator==(const SelectPlan&) const = default;
};

SelectPlan plan_select(int rows, int columns, int64_t scratch_bytes, const GpuFacts& gpu);

}  // namespace lockstep
