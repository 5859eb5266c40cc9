#include "kernels/plan/latent_plan.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/kernels/plan/cards.h"

namespace lockstep {
namespace {

constexpr LatentShape glm(int heads) { return {heads, 512, 64, 192, 256}; }
constexpr LatentShape kTiny{4, 128, 32, 32, 16};
constexpr int kLongestContext = 163'840;

TEST(LatentSegments, AgreeOnTheirBorders) {
  int segments = 0;
  for (int row = 0; row < kLongestContext; row += kLatentTile) {
    if (opens_latent_segment(row)) {
      ASSERT_EQ(latent_segment_start(segments++), row);
    }
    ASSERT_EQ(count_latent_segments(row + 1), segments) << row;
    ASSERT_EQ(count_latent_segments(row + kLatentTile), segments) << row;
  }
  EXPECT_EQ(segments, 32 + 48 + 128);
}

TEST(LatentSegments, LaterPartsAreOneSegmentEach) {
  for (const int rows : {0, 1, 256, 257, 2048, 8193, 40'000}) {
    for (const int most : {1, 2, 7, 500}) {
      SCOPED_TRACE(fmt::format("{} rows in up to {} parts", rows, most));
      const LatentParts parts(rows, most);
      ASSERT_EQ(parts.count(), std::clamp(count_latent_segments(rows), 1, most));
      EXPECT_EQ(parts.begin(0), 0);
      EXPECT_EQ(parts.end(parts.count() - 1), rows);
      for (int part = 1; part < parts.count(); ++part) {
        const int begin = parts.begin(part);
        EXPECT_EQ(parts.end(part - 1), begin);
        EXPECT_TRUE(begin > 0 && opens_latent_segment(begin));
        EXPECT_EQ(count_latent_segments(parts.end(part)), count_latent_segments(begin) + 1);
      }
    }
  }
}

TEST(LatentPlan, SpreadsFewTokensAndFusesMany) {
  const struct {
    int heads, tokens, rows;
    GpuFacts gpu;
    const char* name;
  } cases[] = {
      {64, 1, 2048, kH100, "staged-mma/16x8"},
      {64, 1, 256, kH100, "fused-mma/16"},
      {64, 16, 2048, kH100, "staged-wgmma/64x8"},
      {64, 256, 2048, kH100, "fused-wgmma/64"},
      {64, 256, 2048, kB200, "fused-mma/32"},
      {64, 256, 2048, kRtx4090, "fused-mma/16"},
      {32, 256, 2048, kH100, "fused-mma/32"},
      {8, 256, 2048, kH100, "fused-mma/16"},
      {16, 1, kLongestContext, kH100, "staged-mma/16x208"},
      {16, 32, kLongestContext, kH100, "staged-mma/16x63"},
      {128, 2048, 8192, kH100, "fused-wgmma/64"},
  };
  for (const auto& [heads, tokens, rows, gpu, name] : cases) {
    EXPECT_EQ(name_of(plan_latent_attention({glm(heads), tokens, rows}, gpu)), name)
        << heads << " heads, " << tokens << " tokens, " << rows << " rows";
  }
}

TEST(LatentPlan, KeepsToAFormThatIsAskedFor) {
  for (const int tokens : {1, 40, 200}) {
    EXPECT_EQ(plan_latent_attention({glm(64), tokens, 2048, LatentForm::kFused}, kH100).parts, 1);
    EXPECT_GT(plan_latent_attention({glm(64), tokens, 2048, LatentForm::kStaged}, kH100).parts, 1);
  }
}

void expect_fits(const LatentPlan& plan, const LatentRequest& request, const GpuFacts& gpu) {
  const LatentShape& shape = request.shape;
  const LatentBlockMemory memory{shape.row(), plan.tile_heads, plan.stages};
  const int64_t states = plan.parts == 1 ? 0 : int64_t{plan.parts} * request.tokens * shape.heads;
  EXPECT_LE(memory.bytes(), gpu.block_shared_bytes);
  EXPECT_LE(first_state_byte(plan) + states * latent_state_floats(shape.latent) * 4,
            request.scratch_bytes);
  EXPECT_TRUE(plan.blocks >= 1 && plan.blocks <= gpu.multiprocessors);
  EXPECT_TRUE(plan.tile_heads < kLatentGroupHeads || gpu.code == GpuCode::kSm90a);
}

TEST(LatentPlan, EveryPlanFitsItsCardAndItsScratch) {
  using enum LatentForm;
  for (const GpuFacts& gpu : kEveryCard) {
    for (const LatentShape& shape : {kTiny, glm(1), glm(17), glm(64), glm(160)}) {
      ASSERT_TRUE(check_latent_shape(shape, gpu));
      for (const int tokens : {1, 33, 8192}) {
        for (const int64_t scratch : {0, 1 << 20, 64 << 20}) {
          for (const LatentForm form : {kPlanned, kFused, kStaged}) {
            const LatentRequest request{shape, tokens, kLongestContext, form, scratch};
            for (const LatentPlan& plan : latent_plans(request, gpu))
              expect_fits(plan, request, gpu);
          }
        }
      }
    }
  }
}

TEST(LatentPlan, ProjectionsFitAndCoverTheTokens) {
  using enum LatentProjection;
  EXPECT_EQ(plan_projection(kAbsorb, glm(64), 1, kH100), (ProjectionPlan{4, 16, 16, 73'984}));
  EXPECT_EQ(plan_projection(kExpand, glm(8), 2048, kH100), (ProjectionPlan{4, 64, 256, 104'448}));
  EXPECT_EQ(name_of(plan_projection(kExpand, glm(8), 2048, kA10)), "mma/16");
  for (const GpuFacts& gpu : kEveryCard) {
    for (const LatentProjection projection : {kAbsorb, kExpand}) {
      for (const int tokens : {1, 33, 8191}) {
        const ProjectionPlan plan = plan_projection(projection, glm(16), tokens, gpu);
        EXPECT_LE(plan.shared_bytes, gpu.block_shared_bytes);
        EXPECT_TRUE(plan.run_tokens > 0 && plan.run_tokens % plan.tile_tokens == 0);
      }
    }
  }
}

TEST(LatentPlan, RefusesGeometriesByName) {
  const struct {
    LatentShape shape;
    const char* cause;
  } cases[] = {
      {{8, 256, 64, 128, 128}, "kv_lora_rank is 256"},
      {{8, 512, 32, 128, 128}, "qk_rope_head_dim is 32"},
      {{8, 512, 64, 24, 128}, "qk_nope_head_dim is 24"},
      {{8, 128, 32, 32, 8}, "v_head_dim is 8"},
      {{8, 512, 64, 512, 128}, "bytes of shared memory"},
  };
  for (const auto& [shape, cause] : cases) {
    const Status status = check_latent_shape(shape, kA10);
    ASSERT_FALSE(status) << cause;
    EXPECT_NE(status.error().message.find(cause), std::string::npos) << status.error().message;
  }
}

}  // namespace
}  // namespace lockstep
