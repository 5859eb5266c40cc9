#include "kernels/plan/matrix_tiling.h"

#include <gtest/gtest.h>

#include <set>

#include "tests/kernels/plan/cards.h"

namespace lockstep {
namespace {

using enum DType;

constexpr MatmulShape plain(DType weight, int outputs, int inputs) {
  return {outputs, inputs, kBF16, weight};
}

constexpr MatmulShape gated(DType weight, int outputs, int inputs) {
  return {outputs, inputs, kBF16, weight, MatmulRole::kGateUp, Epilogue::kSwiGlu};
}

void expect_sound(const MatmulShape& shape, const MatrixTiling& tiling) {
  const MatrixMemory memory = matrix_memory(shape, tiling);
  EXPECT_LE(memory.total * tiling.residents, kH100.block_shared_bytes);
  for (const int stages : {tiling.stages, tiling.weight_stages}) {
    EXPECT_TRUE(2 <= stages && stages <= kMatrixMaxStages) << stages;
  }
  EXPECT_LE(tiling.cluster * tiling.token_cluster, 2);
  EXPECT_LE(tiling.tokens, kMatrixMaxTokens);

  // A swizzled tile starts where its pattern does.
  for (const int bytes : {memory.x_stage, memory.out_buffer, memory.weight_start}) {
    EXPECT_EQ(bytes % 1024, 0);
  }
  EXPECT_EQ(memory.weight_stage % (shape.weight == kBF16  ? 2048
                                   : shape.weight == kFP8 ? 512
                                                          : 256),
            0);
  EXPECT_GE(memory.weight_stage,
            tiling.rows * bytes_of(shape.weight, matrix_weight_depth(tiling.tokens, shape.weight)));
}

TEST(MatrixTiling, EveryWeightTypeAndGeometryHasAFewThatFit) {
  std::vector<DType> weights{kBF16};
  weights.insert(weights.end(), std::begin(kBlockedTypes), std::end(kBlockedTypes));
  std::erase_if(weights, is_tabled);
  for (const DType weight : weights) {
    for (const MatmulShape& shape : {plain(weight, 1, 1), plain(weight, 403, 3073),
                                     plain(weight, 128256, 4096), gated(weight, 28672, 4096)}) {
      for (const int tokens : {1, 17, 64, 65, 200, 450, 2048, 1 << 20}) {
        SCOPED_TRACE(testing::Message()
                     << name_of(weight) << " " << shape.outputs << " " << tokens);
        const std::vector<MatrixTiling> tilings = matrix_tilings(shape, tokens, kH100);
        EXPECT_TRUE(!tilings.empty() && tilings.size() <= 4);
        EXPECT_EQ(std::set(tilings.begin(), tilings.end()).size(), tilings.size());
        for (const MatrixTiling& tiling : tilings) expect_sound(shape, tiling);
      }
    }
  }
}

TEST(MatrixTiling, HasNoneForWhatTheKernelLacks) {
  MatmulShape paired = plain(kQ4_K, 4096, 4096);
  paired.paired_outputs = 1024;
  paired.paired_weight = kQ6_K;
  const MatmulShape refused[] = {paired,
                                 plain(kF16, 4096, 4096),
                                 plain(kIQ2_XXS, 4096, 4096),
                                 gated(kFP8, 2 * 100, 4096),  // `up` starts inside a unit
                                 {16, 32768, kF32, kBF16, MatmulRole::kRouter},
                                 {4096, 256, kF32, kFP8, MatmulRole::kRouter}};
  for (const MatmulShape& shape : refused) EXPECT_TRUE(matrix_tilings(shape, 512, kH100).empty());
  for (const GpuFacts& gpu : kEveryCard) {
    EXPECT_EQ(matrix_tilings(plain(kFP8, 4096, 4096), 512, gpu).empty(), gpu.capability != 90);
  }
}

TEST(MatrixTiling, TheFirstFillsTheCard) {
  const struct {
    MatmulShape shape;
    int tokens, tile_tokens, tile_rows;
  } cases[] = {
      {plain(kFP8, 4096, 14336), 1, 16, 64},      {plain(kFP8, 6144, 4096), 512, 128, 192},
      {plain(kFP8, 4096, 14336), 512, 128, 128},  {plain(kFP8, 4096, 14336), 640, 160, 128},
      {plain(kFP8, 4096, 14336), 2048, 256, 128}, {plain(kQ8_0, 4096, 4096), 128, 64, 64},
      {plain(kQ8_0, 4096, 4096), 768, 192, 128},  {gated(kQ8_0, 28672, 4096), 2048, 256, 128},
      {gated(kBF16, 28672, 4096), 64, 64, 128},
  };
  for (const auto& [shape, tokens, tile_tokens, tile_rows] : cases) {
    const MatrixTiling first = matrix_tilings(shape, tokens, kH100).at(0);
    EXPECT_EQ(std::pair(first.tokens, first.rows), std::pair(tile_tokens, tile_rows))
        << name_of(shape.weight) << " " << shape.outputs << " " << tokens;
  }
}

TEST(MatrixTiling, OnlyFp8NeedsAWorkspace) {
  EXPECT_EQ(matrix_workspace_bytes(plain(kQ8_0, 4096, 4096), 512), 0);
  EXPECT_EQ(matrix_workspace_bytes(plain(kFP8, 64, 3073), 3), 3 * 3584 + (3 + 256) * 4);
  EXPECT_GT(matrix_workspace_bytes(plain(kFP8, 64, 1 << 16), 1 << 16), int64_t{1} << 32);
}

}  // namespace
}  // namespace lockstep
