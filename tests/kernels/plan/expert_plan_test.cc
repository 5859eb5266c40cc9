#include "kernels/plan/expert_plan.h"

#include <gtest/gtest.h>

#include "kernels/plan/vector_tiling.h"
#include "tests/kernels/plan/cards.h"

namespace lockstep {
namespace {

constexpr ExpertPlan kGrouped{ExpertKernel::kGrouped, kLongestGroupedTile};

constexpr ExpertPlan vector_of(int tile_rows) { return {ExpertKernel::kVector, tile_rows}; }

TEST(ExpertPlan, FollowsTheRowsOfTheAverageExpert) {
  const struct {
    int tokens, chosen, experts;
    ExpertPlan on_hopper;
    int rows_elsewhere;
  } cases[] = {
      // Qwen3-30B-A3B
      {1, 8, 128, vector_of(8), 8},
      {42, 8, 128, vector_of(8), 8},
      {43, 8, 128, vector_of(16), 16},
      {64, 8, 128, vector_of(16), 16},
      {128, 8, 128, vector_of(16), 32},
      {129, 8, 128, kGrouped, 32},
      {2048, 8, 128, kGrouped, 32},
      // Mixtral
      {10, 2, 8, vector_of(8), 8},
      {11, 2, 8, vector_of(16), 16},
      {32, 2, 8, vector_of(16), 32},
      {33, 2, 8, kGrouped, 32},
      // Every expert has every token, and none has more.
      {8, 4, 4, vector_of(8), 8},
      {16, 4, 4, kGrouped, 16},
      // The choices do not fit an int.
      {1 << 30, 16, 512, kGrouped, 32},
  };
  for (const auto& [tokens, chosen, experts, on_hopper, rows_elsewhere] : cases) {
    for (const GpuFacts& gpu : kEveryCard) {
      EXPECT_EQ(plan_experts(tokens, chosen, experts, gpu),
                gpu.code == GpuCode::kSm90a ? on_hopper : vector_of(rows_elsewhere))
          << tokens << " tokens choose " << chosen << " of " << experts << " on " << gpu.capability;
    }
  }
}

TEST(ExpertPlan, HopperWithoutItsOwnCodeKeepsToTheVectorKernel) {
  GpuFacts gpu = kH100;
  gpu.code = GpuCode::kSm90;
  EXPECT_EQ(plan_experts(2048, 8, 128, gpu), vector_of(32));
}

TEST(ExpertPlan, TabledExpertsLoadEverySchedulerAlikeAndFitEveryCard) {
  for (const DType weight : {DType::kQ2_K, DType::kIQ2_XXS, DType::kMXFP4}) {
    const MatmulShape shape{.outputs = 4096, .inputs = 4096, .weight = weight};
    EXPECT_EQ(expert_vector_tiling(shape, 1, 6, 8, kH100).warps, 12);  // one job each
    for (const GpuFacts& gpu : kEveryCard) {
      for (const int rows : {8, 16, 32}) {
        const VectorTiling tiling = expert_vector_tiling(shape, 64, 200, rows, gpu);
        EXPECT_TRUE(tiling.warps % 4 == 0 && tiling.warps <= most_expert_warps(rows, true));
        EXPECT_GE(tiling.stages, 2);
        EXPECT_LE(vector_shared_bytes(vector_stage(shape, 64, tiling), tiling.stages),
                  gpu.block_shared_bytes);
      }
    }
  }
}

TEST(ExpertPlan, GroupedTasksShrinkOnlyToFillTheCard) {
  const struct {
    const char* what;
    int tiles, tile_groups, groups;
  } cases[] = {
      {"Qwen3's gate and up", 128, 768 / 32, 3},
      {"Qwen3's down", 128, 2048 / 64, 3},
      {"Mixtral's gate and up", 8, 14336 / 32, 3},
      {"Mixtral's down, in a wave and a third", 8, 4096 / 64, 2},
      {"Mixtral's down, in four whole waves", 24, 4096 / 64, 3},
      {"less than a wave", 4, 2048 / 64, 2},
  };
  for (const auto& [what, tiles, tile_groups, groups] : cases) {
    EXPECT_EQ(grouped_task_groups(tiles, tile_groups, kH100), groups) << what;
  }
}

}  // namespace
}  // namespace lockstep
