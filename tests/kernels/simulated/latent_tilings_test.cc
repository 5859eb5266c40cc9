#include <gtest/gtest.h>

#include "kernels/plan/latent_plan.h"
#include "tests/kernels/matrix/latent_problem.h"
#include "tests/kernels/simulated/gpu/simulated_backend.h"

namespace lockstep {
namespace {

// With one multiprocessor the planner takes the widest tiling even for a few tokens, and one block
// takes every task in turn.
TEST(LatentTilings, EveryKernelAndFormGivesTheSameBits) {
  constexpr int kRows = 2048 + 70;  // past a window of slots, and into a second tile
  const struct {
    GpuFacts gpu;
    int tile_heads, stages;
  } cards[] = {{{1, 227 << 10, 90, GpuCode::kSm90a}, 64, 2},
               {{1, 227 << 10, 100, GpuCode::kSm90}, 32, 2},
               {{1, 163 << 10, 80, GpuCode::kSm80}, 32, 1},
               {{1, 175 << 10, 90, GpuCode::kSm90}, 16, 2},
               {{1, 99 << 10, 86, GpuCode::kSm80}, 16, 1}};
  const TokenRuns runs = {{0, kRows - 1}, {kNoSequence, 0}, {0, 4}};
  LatentProblem problem(real_latents(52), DType::kBF16, {kRows});
  // Room for three or four parts, so that the first has several segments.
  problem.scratch_bytes = 5 << 18;
  TokenResults known;
  static std::vector<std::unique_ptr<Backend>> backends;  // their scratch outlives the test
  for (const auto& [gpu, tile_heads, stages] : cards) {
    Backend& backend = *backends.emplace_back(open_simulated_backend(gpu));
    for (const LatentForm form : {LatentForm::kFused, LatentForm::kStaged}) {
      const LatentPlan plan =
          plan_latent_attention({problem.shape, 3, kRows, form, problem.scratch_bytes}, gpu);
      SCOPED_TRACE(name_of(plan));
      EXPECT_EQ(plan.tile_heads, tile_heads);
      EXPECT_EQ(plan.stages, stages);
      EXPECT_EQ(plan.parts > 2, form == LatentForm::kStaged);
      const TokenResults results = problem.run(backend, runs, form);
      if (known.empty()) known = results;
      EXPECT_TRUE(agree(results, known));
    }
  }
  EXPECT_TRUE(problem.matches(known));
}

}  // namespace
}  // namespace lockstep
