#include "kernels/plan/block_sparse_plan.h"

#include <algorithm>

#include "base/check.h"
#include "base/engine.h"
#include "kernels/plan/shared_memory.h"

namespace lockstep {
namespace {

// The tile loop holds a step's values while it waits for the next keys, and one more is on its way.
constexpr int kLeastStages = 3;
constexpr int kSortedWaves = 4;

SparseLaunch fill_card(int tiles, int stage_rows, int head_dim, int resident, const GpuFacts& gpu) {
  const int stage_bytes = stage_rows * sparse_width(head_dim) * 2;
  const int room = shared_bytes_each(gpu, resident) - kSparseControlBytes;
  const int stages = std::min(room / stage_bytes, kSparseMostStages);
  LS_CHECK(stages >= kLeastStages);
  return {.tiles = tiles,
          .blocks = std::min(tiles, resident * gpu.multiprocessors),
          .stages = stages,
          .shared_bytes = stages * stage_bytes + kSparseControlBytes};
}

}  // namespace

BlockSparsePlan plan_block_sparse(const BlockSparseRequest& request, const GpuFacts& gpu) {
  BlockSparsePlan plan{.warpgroups = gpu.code == GpuCode::kSm90a};
  // Either way a multiprocessor has eight warps that multiply.
  const int rows = plan.warpgroups ? request.block : kSparseStepKeys;
  plan.launch = fill_card(request.tiles, rows, request.head_dim, 128 / rows, gpu);
  plan.sorted = std::min({request.tiles, kSortedWaves * plan.launch.blocks, kSparseMostSorted});
  if (request.admission == Admission::kExperimental && request.has_launch_control &&
      (gpu.capability == 100 || gpu.capability == 103)) {
    plan.launch.supply = TileSupply::kLaunchControl;
    plan.launch.blocks = request.tiles;
  }
  return plan;
}

KeyBlockPlan plan_key_blocks(const KeyBlockRequest& request, const GpuFacts& gpu) {
  constexpr int kResident = 2;
  const int segments = ceil_div(request.keys, kSparseSegmentKeys);
  const int64_t partial_bytes = int64_t{request.lists} * segments * kSparseTileHeads *
                                sparse_partial_floats(sparse_width(request.head_dim)) * 4;
  // With a list for each multiprocessor, whole lists are enough to keep the memory busy.
  const bool few = request.lists < gpu.multiprocessors;
  const int pieces = few && partial_bytes <= request.scratch_bytes ? segments : 1;
  KeyBlockPlan plan{
      pieces, fill_card(request.lists * pieces, kSparseStepKeys, request.head_dim, kResident, gpu)};
  // A decode step would notice the kernel that clears a counter.
  if (pieces > 1 || plan.launch.tiles == plan.launch.blocks || request.scratch_bytes < 4) {
    plan.launch.supply = TileSupply::kStride;
  }
  return plan;
}

}  // namespace lockstep
