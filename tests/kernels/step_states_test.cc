#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/recurrent_cases.h"

// What recurrent_test.cc leaves out, because a scan of it would be slow.

namespace lockstep {
namespace {

class StepStatesOp : public OnEachDevice {};
LS_ON_EACH_DEVICE(StepStatesOp);

// On a GPU it takes the most shared memory, and its state does not fit a block's registers.
TEST_P(StepStatesOp, TheLargestHeadMatchesTheReferenceAndCanBeCut) {
  using enum RunOutline::Start;
  const RecurrentCase layer{grouped(two_heads(256, 256, 8, 128, 8), {0, 1}, 1, 1),
                            ScanKernel::kGeneric, Pairing::kHalves};
  const RecurrentProblem problem(layer, DType::kF32, {{3, kElsewhere}, {1, kEmpty}});
  const RecurrentMemory whole = problem.run(backend(), RecurrentOp::kStep);
  EXPECT_TRUE(problem.matches(whole));

  RecurrentMemory cut = problem.before;
  for (const StateRun& run :
       {part_of(problem.runs[0], {0, 1}), part_of(problem.runs[0], {1, 3}), problem.runs[1]}) {
    cut = problem.run(backend(), RecurrentOp::kStep, {run}, cut);
  }
  EXPECT_TRUE(same_bits(cut, whole));
}

}  // namespace
}  // namespace lockstep
