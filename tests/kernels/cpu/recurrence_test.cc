#include <hwy/targets.h>

#include <algorithm>

#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/matrix/recurrent_cases.h"

namespace lockstep {
namespace {

// With tails in every loop.
RecurrentProblem uneven_problem(int rank) {
  const RecurrentCase layer{.shape = grouped(two_heads(37, 38, rank, 19, 5), {1, 8}, 3, 3),
                            .pairing = rank % 4 == 0 ? Pairing::kHalves : Pairing::kNeighbours,
                            .paddings = {kMisaligned, kDense},
                            .out_norm = rank == 2};
  return {layer, DType::kF32, ragged_runs(RecurrentOp::kScan, layer.shape.chunk)};
}

TEST(CpuRecurrence, EveryInstructionSetTakesAnySizes) {
  const auto backend = open_cpu_backend(1);
  for (int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    for (const int rank : {1, 2, 4, 8}) {
      const RecurrentProblem problem = uneven_problem(rank);
      EXPECT_TRUE(problem.matches(problem.run(*backend, RecurrentOp::kScan)))
          << backend->device().family << ", rank " << rank;
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(CpuRecurrence, TheThreadCountChangesNoBit) {
  const RecurrentProblem problem = uneven_problem(4);
  const RecurrentMemory expected = problem.run(*open_cpu_backend(1), RecurrentOp::kScan);
  for (const int threads : {2, 7}) {
    EXPECT_TRUE(same_bits(problem.run(*open_cpu_backend(threads), RecurrentOp::kScan), expected));
  }
}

// A check of the table's inputs, which needs no device. A kernel's own errors could hide as much as
// the tolerance, so a flaw must be worth twice that.
TEST(RecurrentCases, RevealEveryFlawAtTheToleranceOfBf16) {
  for (const RecurrentCase& layer : recurrent_cases()) {
    for (const RecurrentOp op : {RecurrentOp::kScan, RecurrentOp::kStep}) {
      const RecurrentProblem problem(layer, DType::kBF16, ragged_runs(op, layer.shape.chunk));
      const auto result = [&](RecurrentFlaw flaw) {
        return reference_recurrence(problem.inputs, problem.runs, problem.before, flaw);
      };
      const RecurrentMemory sound = result(RecurrentFlaw::kNone);
      for (int flaw = 1; flaw < static_cast<int>(RecurrentFlaw::kCount); ++flaw) {
        const RecurrentErrors errors =
            errors_of(layer.shape, problem.runs, result(static_cast<RecurrentFlaw>(flaw)), sound);
        EXPECT_GT(std::max(errors.out, errors.state), 2 * recurrent_tolerance(DType::kBF16))
            << "flaw " << flaw << (op == RecurrentOp::kScan ? " in a scan: " : " in steps: ")
            << layer.name();
      }
    }
  }
}

}  // namespace
}  // namespace lockstep
