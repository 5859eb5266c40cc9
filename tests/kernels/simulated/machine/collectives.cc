// The instructions that the lanes of a warp execute together, but for products. Layouts are those
// of the PTX ISA's sections on ldmatrix and stmatrix, where g = lane / 4 and t = lane % 4.

#include <algorithm>

#include "tests/kernels/simulated/machine/block.h"
#include "tests/kernels/simulated/machine/shared_memory.h"

namespace lockstep::simulated {
namespace {

uint64_t exchange(const Meeting& meeting, uint64_t value, uint64_t argument) {
  LaneOperands& own = own_operands();
  own.value = value;
  own.argument = argument;
  meet(meeting);
  return own.result;
}

void complete_shuffle(WarpState& warp, uint32_t lanes) {
  for_each_lane(lanes, [&](int lane) {
    const uint64_t source = warp.operands[lane].argument;
    warp.operands[lane].result = lanes >> source & 1 ? warp.operands[source].value : ~uint64_t{0};
  });
}

void complete_match(WarpState& warp, uint32_t lanes) {
  const LaneOperands* last = nullptr;
  for_each_lane(lanes, [&](int lane) {
    LaneOperands& own = warp.operands[lane];
    if (last && last->argument == own.argument) {
      own.result = last->result;
      return;
    }
    own.result = 0;
    for_each_lane(lanes, [&](int other) {
      own.result |= uint64_t{warp.operands[other].value == own.argument} << other;
    });
    last = &own;
  });
}

int64_t folded(Fold fold, int64_t a, int64_t b) {
  if (fold == Fold::kAdd) return a + b;
  if (fold == Fold::kMin) return std::min(a, b);
  if (fold == Fold::kMax) return std::max(a, b);
  return fold == Fold::kAnd ? a & b : a | b;
}

void complete_fold(WarpState& warp, uint32_t lanes) {
  const LaneOperands& first = warp.operands[std::countr_zero(lanes)];
  auto total = static_cast<int64_t>(first.value);
  for_each_lane(lanes & (lanes - 1), [&](int lane) {
    total = folded(static_cast<Fold>(first.argument), total,
                   static_cast<int64_t>(warp.operands[lane].value));
  });
  for_each_lane(lanes, [&](int lane) { warp.operands[lane].result = total; });
}

// The passes that shared memory needs for a block's 8 rows: 1 if they are in different banks.
int count_passes(const LaneOperands* rows) {
  int in_banks[8] = {};
  for (int i = 0; i < 8; ++i) {
    const auto same = [&](const LaneOperands& row) { return row.value == rows[i].value; };
    in_banks[rows[i].value / 16 % 8] += std::none_of(rows, rows + i, same);
  }
  return std::ranges::max(in_banks);
}

// Lane 8b + r names row r of block b. Word b of a lane is that block's elements (g, 2t) and
// (g, 2t + 1), or (2t, g) and (2t + 1, g) if it is transposed.
template <bool kStores, bool kTransposed>
void complete_matrices(WarpState& warp, uint32_t lanes) {
  require_whole_warp(lanes);
  for (size_t b = 0; b < warp.operands[0].argument; ++b) {
    uint16_t* rows[8];
    for (int r = 0; r < 8; ++r) {
      rows[r] = static_cast<uint16_t*>(shared_pointer(warp.operands[8 * b + r].value, 16));
      if (kStores) check_shared_access(rows[r], 16, true);
    }
    ++counts.matrix_blocks;
    counts.matrix_passes += count_passes(&warp.operands[8 * b]);
    for (int lane = 0; lane < kLanes; ++lane) {
      const int g = lane / 4, t = lane % 4;
      uint16_t& low = kTransposed ? rows[2 * t][g] : rows[g][2 * t];
      uint16_t& high = kTransposed ? rows[2 * t + 1][g] : rows[g][2 * t + 1];
      FourWords& words = warp.operands[lane].words;
      if constexpr (kStores) {
        low = words[b] & 0xffff;
        high = words[b] >> 16;
      } else {
        words[b] = low | uint32_t{high} << 16;
      }
    }
  }
}

}  // namespace

// It has no site, since lanes may meet from different ones.
void meet_lanes(uint32_t mask) {
  meet({"__syncwarp", [](WarpState&, uint32_t) {}, mask, {}});
}

uint64_t shuffle(uint32_t mask, uint64_t value, int source, Site site) {
  return exchange({"a shuffle", complete_shuffle, mask, site}, value, source);
}

uint32_t lanes_with(uint32_t mask, uint64_t value, uint64_t wanted, Site site) {
  return exchange({"a vote", complete_match, mask, site}, value, wanted);
}

int64_t fold_lanes(uint32_t mask, int64_t value, Fold fold, Site site) {
  return exchange({"a reduction", complete_fold, mask, site}, value, static_cast<uint64_t>(fold));
}

FourWords load_matrices(uint32_t address, int count, bool transposed, Site site) {
  const auto complete =
      transposed ? complete_matrices<false, true> : complete_matrices<false, false>;
  exchange({"ldmatrix", complete, kWholeWarp, site}, address, count);
  return own_operands().words;
}

void store_matrices(uint32_t address, FourWords words, int count, bool transposed, Site site) {
  const auto complete = transposed ? complete_matrices<true, true> : complete_matrices<true, false>;
  own_operands().words = words;
  exchange({"stmatrix", complete, kWholeWarp, site}, address, count);
}

}  // namespace lockstep::simulated
