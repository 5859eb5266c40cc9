#include <gtest/gtest.h>

#include "kernels/plan/pooled_plan.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/latent_problem.h"
#include "tests/kernels/matrix/pooled_problem.h"
#include "tests/kernels/simulated/gpu/simulated_backend.h"

namespace lockstep {
namespace {

// With one multiprocessor the planner takes the widest tiling even for a few tokens, and one block
// takes every task in turn. Expects the same bits from all.
template <class Problem>
TokenResults run_every_kernel(Problem problem, const TokenRuns& runs, LatentRequest request) {
  const auto room_for = [&](int heads, int stages) {
    return LatentBlockMemory{request.shape.row(), heads, stages}.bytes();
  };
  const struct {
    GpuFacts gpu;
    int tile_heads, stages;
  } cards[] = {{{1, 227 << 10, 90, GpuCode::kSm90a}, 64, 2},
               {{1, 227 << 10, 100, GpuCode::kSm90}, 32, 2},
               {{1, room_for(32, 1), 80, GpuCode::kSm80}, 32, 1},
               {{1, room_for(16, 2), 90, GpuCode::kSm90}, 16, 2},
               {{1, 99 << 10, 86, GpuCode::kSm80}, 16, 1}};
  // Room for three or four parts, so that the first has several segments.
  request.scratch_bytes = problem.scratch_bytes = 5 << 18;
  TokenResults known;
  static std::vector<std::unique_ptr<Backend>> backends;  // their scratch outlives the test
  for (const auto& [gpu, tile_heads, stages] : cards) {
    Backend& backend = *backends.emplace_back(open_simulated_backend(gpu));
    for (const LatentForm form : {LatentForm::kFused, LatentForm::kStaged}) {
      request.form = form;
      const LatentPlan plan = plan_latent_attention(request, gpu);
      SCOPED_TRACE(name_of(plan));
      EXPECT_EQ(plan.tile_heads, tile_heads);
      EXPECT_EQ(plan.stages, stages);
      EXPECT_EQ(plan.parts > 2, form == LatentForm::kStaged);
      const TokenResults results = problem.run(backend, runs, form);
      if (known.empty()) known = results;
      EXPECT_TRUE(agree(results, known));
    }
  }
  return known;
}

TEST(LatentTilings, EveryKernelAndFormGivesTheSameBits) {
  constexpr int kRows = 2048 + 70;  // past a window of slots, and into a second tile
  const LatentProblem problem(real_latents(52), DType::kBF16, {kRows});
  const TokenRuns runs = {{0, kRows - 1}, {kNoSequence, 0}, {0, 4}};
  EXPECT_TRUE(problem.matches(run_every_kernel(problem, runs, {problem.shape, 3, kRows})));
}

TEST(LatentTilings, SoDoTheyForPooledRows) {
  constexpr int kLength = 2900;
  PooledProblem problem({52, 512, 64, 128, 4}, DType::kBF16, {kLength});
  problem.select(710, [](BatchToken) { return 710; });  // past a window of slots too
  const TokenRuns runs = {{0, kLength - 1}, {kNoSequence, 0}, {0, 4}};
  problem.turning = PooledProblem::Turning::kWithin;
  const TokenResults known =
      run_every_kernel(problem, runs, pooled_request(problem.shape, 3, kLength, true));
  problem.turning = PooledProblem::Turning::kApart;
  EXPECT_TRUE(agree(problem.run(*shared_backend("simulated_h100"), runs), known));
}

}  // namespace
}  // namespace lockstep
