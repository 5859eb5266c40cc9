#include "kernels/plan/matmul_plan.h"

#include <gtest/gtest.h>

namespace lockstep {
namespace {

constexpr GpuFacts kH100{132, 227 << 10};
constexpr GpuFacts kA100{108, 163 << 10};
constexpr GpuFacts kRtx4090{128, 99 << 10};

MatmulKernel kernel_for(MatmulShape shape, int tokens, bool aligned, bool admitted) {
  return plan_matmul({shape, tokens, aligned, admitted}, kH100).kernel;
}

TEST(MatmulPlan, FewTokensStreamAndManyGoToAnAdmittedLibrary) {
  EXPECT_EQ(kernel_for({4096, 4096}, 1, true, true), MatmulKernel::kStream);
  EXPECT_EQ(kernel_for({4096, 4096}, 2048, true, true), MatmulKernel::kVendor);
  EXPECT_EQ(kernel_for({4096, 4096}, 2048, true, false), MatmulKernel::kStream);
}

TEST(MatmulPlan, UnalignedGeometryGoesToTheGenericKernel) {
  EXPECT_EQ(kernel_for({4096, 3073}, 1, true, false), MatmulKernel::kGeneric);
  EXPECT_EQ(kernel_for({4096, 4096}, 1, false, false), MatmulKernel::kGeneric);
  EXPECT_EQ(kernel_for({4096, 4096}, 2048, false, true), MatmulKernel::kGeneric);
}

TEST(MatmulPlan, EveryTilingExistsAndFitsItsCard) {
  for (const GpuFacts& gpu : {kH100, kA100, kRtx4090}) {
    for (const int outputs : {1, 576, 4096, 6144, 28672, 151936}) {
      for (const int inputs : {64, 576, 4096, 28672}) {
        for (int tokens = 1; tokens < 70; ++tokens) {
          const StreamTiling tiling = plan_matmul({{outputs, inputs}, tokens, true}, gpu).tiling;
          ASSERT_LE(tiling.shared_bytes(), gpu.block_shared_bytes);
          ASSERT_TRUE(tiling.warps >= 1 && tiling.warps <= StreamTiling::kMaxWarps);
          ASSERT_TRUE(tiling.stages >= 2 && tiling.stages <= StreamTiling::kMaxStages);

          ASSERT_TRUE(tiling.token_tiles == 1 || tiling.token_tiles == 2 ||
                      tiling.token_tiles == 4);
        }
      }
    }
  }
}

TEST(MatmulPlan, BandsCoverExactlyTheCountsThatGoToTheLibrary) {
  for (const int most : {1, 32, 33, 100, 2048, 5000}) {
    std::vector<int> covered(most + 1);
    for (const auto& [first, last] : vendor_bands(most)) {
      for (int tokens = first; tokens <= last; ++tokens) ++covered.at(tokens);
    }
    for (int tokens = 1; tokens <= most; ++tokens) {
      ASSERT_EQ(covered[tokens],
                kernel_for({4096, 4096}, tokens, true, true) == MatmulKernel::kVendor);
    }
  }
}

}  // namespace
}  // namespace lockstep
