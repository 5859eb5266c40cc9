// The sources of tiles, on cards so small that a few tiles go round every ring.

#include <gtest/gtest.h>

#include "tests/kernels/matrix/block_sparse_problem.h"
#include "tests/kernels/matrix/key_block_problem.h"
#include "tests/kernels/plan/cards.h"
#include "tests/kernels/simulated/gpu/simulated_backend.h"
#include "tests/support/results.h"

namespace lockstep {
namespace {

// Their scratch outlives the test.
Backend& small_card(GpuFacts gpu, int multiprocessors = 1) {
  static std::vector<std::unique_ptr<Backend>> backends;
  gpu.multiprocessors = multiprocessors;
  return *backends.emplace_back(open_simulated_backend(gpu));
}

BlockSparseResult run_on(const GpuFacts& gpu, const BlockSparseProblem& problem,
                         Admission admission) {
  Backend& backend = small_card(gpu);
  const DeviceBlockSparse device(backend, problem);
  BlockSparseAttention op = device.op();
  op.admission = admission;
  backend.run(op);
  must(device.status());
  return device.result();
}

BlockSparseProblem twenty_tiles() {
  BlockSparseProblem problem({1, 4, 2, 300, 200, 64, 64}, DType::kBF16, 3);
  problem.draw_valid();
  return problem;
}

TEST(TileSupplies, TilesBeforeTheSortedOnesAreTakenToo) {
  const BlockSparseProblem problem = twenty_tiles();
  EXPECT_TRUE(problem.matches(run_on(kH100, problem, Admission::kStable)));
}

TEST(TileSupplies, LaunchControlGivesTheCountersBits) {
  const BlockSparseProblem problem = twenty_tiles();
  const BlockSparseResult counted = run_on(kB200, problem, Admission::kStable);
  const simulated::WorkCounts& work = simulated_work().at("BlockSparseAttention");
  const int64_t before = work.cancelled_blocks;
  const BlockSparseResult cancelled = run_on(kB200, problem, Admission::kExperimental);
  EXPECT_GT(work.cancelled_blocks, before);
  EXPECT_TRUE(problem.matches(cancelled));
  EXPECT_TRUE(same_bits(cancelled.out, counted.out));
}

TEST(TileSupplies, CountedWholeListsGiveTheBitsOfStridedSegments) {
  const KeyBlockProblem problem({20, 1, 64, 32, 64, 9, 1}, DType::kBF16, {600});
  const KeyBlockSetup setup{.scratch_bytes = 1 << 18};
  Backend& backend = small_card(kH100, 5);
  // A token has two lists of three segments, and the card holds ten blocks.
  const TokenResults whole = problem.run(backend, {{0, 595, 5}, {kNoSequence, 0}}, setup);
  EXPECT_TRUE(problem.matches(whole));
  EXPECT_TRUE(agree(problem.run(backend, {{0, 598, 2}}, setup), whole));
}

}  // namespace
}  // namespace lockstep
