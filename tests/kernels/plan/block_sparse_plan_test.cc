#include "kernels/plan/block_sparse_plan.h"

#include <gmock/gmock.h>

#include "base/engine.h"
#include "kernels/plan/key_block_limits.h"
#include "kernels/plan/shared_memory.h"
#include "tests/kernels/plan/cards.h"

namespace lockstep {
namespace {

constexpr int kTiles = 4096;
constexpr int64_t kScratch = 64 << 20;

TEST(BlockSparsePlan, OnlyExperimentalAdmissionOnBlackwellSelectsLaunchControl) {
  for (const GpuFacts& gpu : kEveryCard) {
    SCOPED_TRACE(gpu.capability);
    const auto supply = [&](Admission admission, bool built) {
      const BlockSparsePlan plan = plan_block_sparse({kTiles, 128, 128, admission, built}, gpu);
      EXPECT_EQ(plan.warpgroups, gpu.capability == 90);
      return plan.launch.supply;
    };
    const bool blackwell = gpu.capability == 100 || gpu.capability == 103;
    EXPECT_EQ(supply(Admission::kStable, true), TileSupply::kCounter);
    EXPECT_EQ(supply(Admission::kExperimental, false), TileSupply::kCounter);
    EXPECT_EQ(supply(Admission::kExperimental, true),
              blackwell ? TileSupply::kLaunchControl : TileSupply::kCounter);
  }
}

TEST(BlockSparsePlan, LaunchControlHasABlockForEachTile) {
  const BlockSparseRequest request{kTiles, 128, 64, Admission::kExperimental, true};
  EXPECT_EQ(plan_block_sparse(request, kB200).launch.blocks, kTiles);
}

TEST(BlockSparsePlan, EveryBlockOfACountedGridIsResident) {
  for (const GpuFacts& gpu : kEveryCard) {
    for (const int head_dim : {64, 128}) {
      for (const int block : {64, 128}) {
        const BlockSparsePlan plan = plan_block_sparse({kTiles, head_dim, block}, gpu);
        const int resident = ceil_div(plan.launch.blocks, gpu.multiprocessors);
        EXPECT_LE(plan.launch.shared_bytes, shared_bytes_each(gpu, resident));
        EXPECT_GT(plan.sorted, plan.launch.blocks);
        EXPECT_LE(plan.sorted, kSparseMostSorted);
      }
    }
  }
}

TEST(BlockSparsePlan, FewTilesTakeFewBlocks) {
  const BlockSparsePlan plan = plan_block_sparse({5, 64, 64}, kH100);
  EXPECT_EQ(plan.launch.blocks, 5);
  EXPECT_EQ(plan.sorted, 5);
}

TEST(KeyBlockPlan, DecodeSplitsListsAndNeedsNoCounter) {
  const KeyBlockPlan plan = plan_key_blocks({64, 2048, 128, kScratch}, kH100);
  EXPECT_EQ(plan.pieces, 8);
  EXPECT_EQ(plan.launch.tiles, 512);
  EXPECT_EQ(plan.launch.supply, TileSupply::kStride);
}

TEST(KeyBlockPlan, OneWaveOfWholeListsNeedsNoCounter) {
  const KeyBlockPlan plan = plan_key_blocks({256, 2048, 128, kScratch}, kH100);
  EXPECT_EQ(plan.pieces, 1);
  EXPECT_EQ(plan.launch.supply, TileSupply::kStride);
}

TEST(KeyBlockPlan, PrefillCountsWholeLists) {
  const KeyBlockPlan plan = plan_key_blocks({8192, 2048, 128, kScratch}, kH100);
  EXPECT_EQ(plan.pieces, 1);
  EXPECT_EQ(plan.launch.supply, TileSupply::kCounter);
}

TEST(KeyBlockPlan, ListsStayWholeUnlessEveryPieceFitsTheScratch) {
  constexpr int64_t kNeeded = 64 * 8 * 16 * (128 + 4) * 4;
  EXPECT_EQ(plan_key_blocks({64, 2048, 128, kNeeded}, kH100).pieces, 8);
  EXPECT_EQ(plan_key_blocks({64, 2048, 128, kNeeded - 1}, kH100).pieces, 1);
}

TEST(KeyBlockPlan, AGeometryWithNoKernelIsRefusedByName) {
  constexpr KeyBlockShape kReal{64, 4, 128, 128, 128, 16, 1};
  EXPECT_TRUE(check_key_block_shape(kReal));
  const struct {
    int KeyBlockShape::* field;
    int value;
    const char* words;
  } cases[] = {{&KeyBlockShape::head_dim, 256, "attention's head size"},
               {&KeyBlockShape::index_dim, 20, "indexer's head size"},
               {&KeyBlockShape::block, 24, "a multiple of 16 tokens"},
               {&KeyBlockShape::kv_heads, 16, "1 to 8 KV heads"},
               {&KeyBlockShape::heads, 6, "do not divide"},
               {&KeyBlockShape::selected, 4096, "not 4096"},
               {&KeyBlockShape::local, 17, "17 local"}};
  for (const auto& [field, value, words] : cases) {
    KeyBlockShape shape = kReal;
    shape.*field = value;
    const Status status = check_key_block_shape(shape);
    ASSERT_FALSE(status) << words;
    EXPECT_THAT(status.error().message, testing::HasSubstr(words));
  }
}

}  // namespace
}  // namespace lockstep
