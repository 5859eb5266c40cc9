#include "kernels/plan/index_plan.h"

#include <gmock/gmock.h>

#include <climits>

#include "tests/kernels/plan/cards.h"

namespace lockstep {
namespace {

constexpr int64_t kScratchBytes = 64 << 20;

TEST(IndexPlan, EveryCardHasTheNearestKernel) {
  const std::pair<IndexShape, const char*> cases[] = {
      {{32, 128, 2048}, "index-mma/32x128"},  // GLM-5
      {{64, 128, 2048}, "index-mma/64x128"},  // DeepSeek-V3.2
      {{1, 8, 1}, "index-mma/32x64"},        {{33, 64, 16}, "index-mma/64x64"},
      {{4, 72, 16}, "index-mma/32x128"},
  };
  for (const auto& [shape, name] : cases) {
    for (const GpuFacts& gpu : kEveryCard)
      EXPECT_EQ(name_of(choose_index(shape, gpu).value()), name);
  }
}

TEST(IndexPlan, OnlyHopperTakesLongRunsOfWideHeadsOnWgmma) {
  EXPECT_EQ(name_of(choose_index({32, 128, 2048}, kH100, 4).value()), "index-mma/32x128");
  EXPECT_EQ(name_of(choose_index({32, 128, 2048}, kH100, 5).value()), "index-wgmma/32x128");
  EXPECT_EQ(name_of(choose_index({64, 128, 2048}, kH100, 3).value()), "index-wgmma/64x128");
  EXPECT_EQ(name_of(choose_index({64, 64, 2048}, kH100, 2048).value()), "index-mma/64x64");
  for (const GpuFacts& gpu : kEveryCard) {
    EXPECT_EQ(choose_index({64, 128, 2048}, gpu, 2048).value().warpgroups, gpu.capability == 90);
  }
}

TEST(IndexPlan, RefusesOtherGeometriesByName) {
  const std::pair<IndexShape, const char*> cases[] = {
      {{0, 128, 2048}, "index_n_heads is 0"},     {{65, 128, 2048}, "index_n_heads is 65"},
      {{32, 0, 2048}, "index_head_dim is 0"},     {{32, 20, 2048}, "index_head_dim is 20"},
      {{32, 136, 2048}, "index_head_dim is 136"}, {{32, 128, 0}, "index_topk is 0"},
      {{32, 128, 2049}, "index_topk is 2049"},
  };
  for (const auto& [shape, cause] : cases) {
    const auto form = choose_index(shape, kH100);
    ASSERT_FALSE(form.has_value()) << cause;
    EXPECT_THAT(form.error().message, testing::HasSubstr(cause));
  }
  const auto form = choose_index({32, 128, 2048}, {8, 64 << 10});
  ASSERT_FALSE(form.has_value());
  EXPECT_THAT(form.error().message, testing::HasSubstr("shared memory"));
}

TEST(IndexPlan, OneTokenMayTakeTheWholeCard) {
  EXPECT_EQ(index_blocks(1, 1, kH100), 1);
  EXPECT_EQ(index_blocks(3, 129, kH100), 6);
  EXPECT_EQ(index_blocks(1, 65536, kH100), kH100.multiprocessors);
  EXPECT_EQ(index_blocks(INT_MAX, INT_MAX, kA10), kA10.multiprocessors);
}

TEST(IndexPlan, ARunHasTheFewestTeamsThatHoldItsTokens) {
  for (const IndexForm form : {IndexForm{32, 128}, IndexForm{64, 128}}) {
    for (int tokens = 1; tokens <= form.block_tokens(); ++tokens) {
      const int teams = IndexRun::of(form, tokens, 500).teams;
      EXPECT_EQ(kIndexWarps % teams, 0);
      EXPECT_GE(teams * form.warp_tokens(), tokens);
      EXPECT_LT(teams / 2 * form.warp_tokens(), tokens);
    }
  }
  EXPECT_EQ(IndexRun::of({32, 128}, 1, 127).tiles, 1);
  EXPECT_EQ(IndexRun::of({32, 128}, 1, 128).tiles, 2);
}

TEST(IndexPlan, EachTileBeginsOnceWithinItsRunsCost) {
  EXPECT_EQ(IndexRun{}.cost(), 0);
  EXPECT_EQ(IndexRun{}.tiles_before(1000), 0);
  for (const IndexRun run : {IndexRun{1, 1}, IndexRun{2, 7}, IndexRun{8, 512}}) {
    EXPECT_EQ(run.tiles_before(-1000), 0);
    EXPECT_EQ(run.tiles_before(0), 0);
    for (int spent = 0; spent < run.cost(); ++spent) {
      ASSERT_THAT(run.tiles_before(spent + 1) - run.tiles_before(spent), testing::AnyOf(0, 1));
    }
    EXPECT_EQ(run.tiles_before(run.cost()), run.tiles);
    EXPECT_EQ(run.tiles_before(run.cost() + 1000), run.tiles);
  }
}

TEST(SelectPlan, ShortRowsNeedNoScratch) {
  EXPECT_EQ(plan_select(4096, 16384, 0, kH100), (SelectPlan{0, 4096, 0}));
}

TEST(SelectPlan, LongRowsHaveRoomForEveryLevel) {
  EXPECT_EQ(plan_select(1, 16385, kScratchBytes, kH100).row_floats, 2056);
  EXPECT_EQ(plan_select(1, 131072, kScratchBytes, kH100).row_floats, 16384);
  EXPECT_EQ(plan_select(1, 131073, kScratchBytes, kH100).row_floats, 16392 + 2056);
  EXPECT_EQ(plan_select(1, 1 << 23, kScratchBytes, kH100).row_floats, (64 + 8 + 1) << 14);
}

TEST(SelectPlan, MaximaFillTheCardInOneWave) {
  EXPECT_EQ(plan_select(1, 65536, kScratchBytes, kH100).maxima_blocks, 16);
  EXPECT_EQ(plan_select(64, 131072, kScratchBytes, kH100).maxima_blocks, 12);
  EXPECT_EQ(plan_select(2048, 32768, kScratchBytes, kH100), (SelectPlan{4096, 2048, 1}));
}

TEST(SelectPlan, RowsThatTheScratchCannotHoldAreSplitEvenly) {
  EXPECT_EQ(plan_select(1024, 131072, kScratchBytes, kH100).rows, 1024);
  EXPECT_EQ(plan_select(1025, 131072, kScratchBytes, kH100).rows, 513);
  EXPECT_EQ(plan_select(5, 131072, 65535, kH100).rows, 0);
  EXPECT_EQ(plan_select(1, INT_MAX, kScratchBytes, kH100).rows, 0);
}

}  // namespace
}  // namespace lockstep
