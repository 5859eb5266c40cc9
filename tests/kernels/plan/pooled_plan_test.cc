#include "kernels/plan/pooled_plan.h"

#include <gtest/gtest.h>

#include "tests/kernels/plan/cards.h"

namespace lockstep {
namespace {

constexpr PooledShape kIndexed{64, 512, 64, 128, 4, {64, 128, 512}};
constexpr PooledShape kCoarse{64, 512, 64, 128, 128};
constexpr PooledShape kWindowOnly{64, 512, 64, 128, 0};

TEST(PooledPlan, HalvedSegmentsAgreeOnTheirBorders) {
  int segments = 0;
  const LatentParts parts(40'000, 1000, 1);
  for (int row = 0; row < 40'000; row += kLatentTile) {
    if (opens_latent_segment(row, 1)) {
      ASSERT_EQ(parts.begin(segments++), row);
    }
    ASSERT_EQ(count_latent_segments(row + 1, 1), segments) << row;
  }
  EXPECT_EQ(parts.count(), segments);
}

TEST(PooledPlan, SpreadsFewTokensAndFusesMany) {
  const struct {
    PooledShape shape;
    int tokens;
    const char* name;
  } cases[] = {
      {kIndexed, 1, "staged-mma/16x5"},   {kIndexed, 16, "staged-wgmma/64x5"},
      {kIndexed, 4096, "fused-wgmma/64"}, {kCoarse, 1, "staged-mma/16x49"},
      {kCoarse, 4096, "fused-wgmma/64"},  {kWindowOnly, 1, "fused-mma/16"},
  };
  for (const auto& [shape, tokens, name] : cases) {
    const LatentRequest request = pooled_request(shape, tokens, 1 << 20, shape.index.heads > 0);
    EXPECT_EQ(name_of(plan_latent_attention(request, kH100)), name) << "rate " << shape.rate;
  }
}

TEST(PooledPlan, TakesTheRealModelOnEveryCardAndRefusesOthersByName) {
  for (const GpuFacts& gpu : kEveryCard) EXPECT_TRUE(check_pooled_shape(kIndexed, gpu));
  const struct {
    PooledShape shape;
    const char* cause;
  } cases[] = {
      {{8, 256, 64, 128, 4}, "head_dim is 256"},
      {{8, 512, 12, 128, 4}, "qk_rope_head_dim is 12"},
      {{8, 512, 64, 128, 6}, "a compress rate is 6"},
      {{8, 512, 64, 128, 512}, "a compress rate is 512"},
      {{8, 512, 64, 128, 4, {65, 128, 512}}, "index_n_heads is 65"},
  };
  for (const auto& [shape, cause] : cases) {
    const Status status = check_pooled_shape(shape, kA10);
    ASSERT_FALSE(status) << cause;
    EXPECT_NE(status.error().message.find(cause), std::string::npos) << status.error().message;
  }
}

}  // namespace
}  // namespace lockstep
