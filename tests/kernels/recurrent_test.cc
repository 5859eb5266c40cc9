#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "kernels/plan/scan_plan.h"
#include "kernels/random.h"
#include "tests/kernels/devices/devices.h"
#include "tests/kernels/matrix/recurrent_cases.h"

// Every run of a scan also asserts its path, and every run of an op that it leaves other rows and
// slots alone: see RecurrentProblem::run().

namespace lockstep {
namespace {

using enum RecurrentOp;
using enum RunOutline::Start;

class RecurrentOps : public OnEachDevice {
 protected:
  // Calls test(layer, type) for each case in each of the backend's types.
  template <class Test>
  void each(std::span<const RecurrentCase> cases, const Test& test) const {
    for (const RecurrentCase& layer : cases) {
      for (const DType type : recurrent_types(backend())) {
        SCOPED_TRACE(layer.name() + ", " + name_of(type));
        test(layer, type);
      }
    }
  }

  // The simulated cards run the same code, so they share the work. One has the least shared memory,
  // which matters for every size. The other overlaps kernels, which matters for every kernel.
  bool simulates_overlap() const { return GetParam() == "simulated_h100"; }

  std::span<const RecurrentCase> table() const {
    return simulates_overlap() ? one_case_per_kernel() : recurrent_cases();
  }

  // For tests that run each case many times.
  std::span<const RecurrentCase> some_cases() const {
    if (!simulated()) return recurrent_cases();
    return simulates_overlap() ? one_case_per_kernel().first(3) : one_case_per_kernel().subspan(3);
  }

  void expect_table_to_match(RecurrentOp op) const {
    double worst[2] = {};
    each(table(), [&](const RecurrentCase& layer, DType type) {
      const RecurrentProblem problem(layer, type, ragged_runs(op, layer.shape.chunk));
      const RecurrentErrors errors = problem.errors(problem.run(backend(), op));
      EXPECT_TRUE(within_tolerance(errors, type));
      double& most = worst[type != DType::kF32];
      most = std::max({most, errors.out, errors.state, errors.angles});
    });
    RecordProperty("largest_error_f32", fmt::format("{:.2e}", worst[0]));
    if (worst[1] > 0) RecordProperty("largest_error_bf16", fmt::format("{:.2e}", worst[1]));
  }

  // Runs the problem's first run in parts that end at `ends`.
  RecurrentMemory in_parts(const RecurrentProblem& problem, RecurrentOp op,
                           const std::vector<int>& ends) const {
    RecurrentMemory memory = problem.before;
    int begin = 0;
    for (const int end : ends) {
      memory = problem.run(backend(), op, {part_of(problem.runs[0], {begin, end})}, memory);
      begin = end;
    }
    return memory;
  }
};
LS_ON_EACH_DEVICE(RecurrentOps);

Matrix slot_of(const RecurrentMemory& memory, int slot) {
  return memory.states.slice_rows({slot, slot + 1});
}

TEST_P(RecurrentOps, ScansMatchTheReference) { expect_table_to_match(kScan); }
TEST_P(RecurrentOps, StepsMatchTheReference) { expect_table_to_match(kStep); }

TEST_P(RecurrentOps, AScanAndThenStepsMatchTheReference) {
  each(some_cases(), [&](const RecurrentCase& layer, DType type) {
    const int prompt = layer.shape.chunk + 5;
    const RecurrentProblem problem(layer, type, {{prompt + 3, kEmpty}});
    const StateRun rest = part_of(problem.runs[0], {prompt, prompt + 3});
    EXPECT_TRUE(
        problem.matches(problem.run(backend(), kStep, {rest}, in_parts(problem, kScan, {prompt}))));
  });
}

TEST_P(RecurrentOps, CuttingAScanBetweenChunksChangesNoBit) {
  each(some_cases(), [&](const RecurrentCase& layer, DType type) {
    const int chunk = layer.shape.chunk;
    const RecurrentProblem problem(layer, type, {{3 * chunk + 1, kElsewhere}});
    const RecurrentMemory whole = problem.run(backend(), kScan);
    EXPECT_TRUE(same_bits(in_parts(problem, kScan, {chunk, 3 * chunk, 3 * chunk + 1}), whole));
  });
}

TEST_P(RecurrentOps, ASnapshotHasTheBitsOfACut) {
  each(some_cases(), [&](const RecurrentCase& layer, DType type) {
    const int chunk = layer.shape.chunk;
    const RecurrentProblem problem(layer, type, {{2 * chunk + 2, kEmpty, 2}, {chunk, kInPlace, 1}});
    const StateRun& inside = problem.runs[0];
    const StateRun& at_end = problem.runs[1];
    const RecurrentMemory got = problem.run(backend(), kScan);
    const RecurrentMemory cut = in_parts(problem, kScan, {2 * chunk});
    EXPECT_TRUE(same_bits(slot_of(got, inside.snapshot), slot_of(cut, inside.target)));
    EXPECT_TRUE(same_bits(slot_of(got, at_end.snapshot), slot_of(got, at_end.target)));

    StateRun resumed = part_of(inside, {2 * chunk, inside.tokens});
    resumed.source = inside.snapshot;
    EXPECT_TRUE(same_bits(problem.run(backend(), kScan, {resumed}, got), got));
  });
}

TEST_P(RecurrentOps, CuttingStepsAnywhereChangesNoBit) {
  each(some_cases(), [&](const RecurrentCase& layer, DType type) {
    const RecurrentProblem problem(layer, type, {{19, kElsewhere}});
    const RecurrentMemory whole = problem.run(backend(), kStep);
    EXPECT_TRUE(same_bits(in_parts(problem, kStep, {1, 2, 3, 5, 8, 18, 19}), whole));
  });
}

TEST_P(RecurrentOps, ARunHasTheSameBitsAloneAndPacked) {
  each(some_cases(), [&](const RecurrentCase& layer, DType type) {
    for (const RecurrentOp op : {kScan, kStep}) {
      const RecurrentProblem problem(layer, type, ragged_runs(op, layer.shape.chunk));
      RecurrentMemory alone = problem.before;
      for (const StateRun& run : problem.runs) alone = problem.run(backend(), op, {run}, alone);
      EXPECT_TRUE(same_bits(problem.run(backend(), op), alone)) << (op == kScan ? "scan" : "step");
    }
  });
}

// On a GPU, so many runs leave scratch for only some heads at a time.
TEST_P(RecurrentOps, ManyShortRunsCanStartFromOneSlot) {
  std::vector<RunOutline> outlines = {{2, kElsewhere}};
  for (int i = 1; i < 40; ++i) outlines.push_back({1 + i % 5 / 4, kEmpty});
  const RecurrentCase layer{grouped(two_heads(16, 24, 1, 6, 8), {1, 6}, 3, 2),
                            ScanKernel::kTensorCore};
  each({&layer, 1}, [&](const RecurrentCase&, DType type) {
    RecurrentProblem problem(layer, type, outlines);
    for (size_t i = 3; i < outlines.size(); i += 3) problem.runs[i].source = problem.runs[0].source;
    std::ranges::reverse(problem.runs);
    for (const RecurrentOp op : {kScan, kStep}) {
      const RecurrentMemory packed = problem.run(backend(), op);
      EXPECT_TRUE(problem.matches(packed));
      EXPECT_TRUE(same_bits(problem.run(backend(), op, {problem.runs[0]}, packed), packed));
    }
  });
}

// As under tensor parallelism, where a rank's columns also have another alignment.
TEST_P(RecurrentOps, SomeHeadsHaveTheBitsThatTheyHaveAmongAll) {
  each(some_cases(), [&](const RecurrentCase& layer, DType type) {
    const RecurrentProblem all(layer, type, {{layer.shape.chunk + 2, kInPlace}, {1, kEmpty}});
    const Range heads{1, layer.shape.heads};
    RecurrentProblem some = all;
    some.inputs = all.inputs.of_heads(heads);
    some.inputs.layer.paddings.fill(layer.paddings[0].lead % 8 == 0 ? kMisaligned : kDense);
    some.before = all.before.of_heads(layer.shape, heads);
    for (const RecurrentOp op : {kScan, kStep}) {
      EXPECT_TRUE(
          same_bits(some.run(backend(), op), all.run(backend(), op).of_heads(layer.shape, heads)))
          << (op == kScan ? "scan" : "step");
    }
  });
}

// Every token turns the same way. If whole turns were kept, the angles would grow until their
// rounding showed in the output.
TEST_P(RecurrentOps, ALongRunKeepsItsAnglesAccurate) {
  const int tokens = simulated() ? 1024 : 16384;
  const RecurrentCase layer{two_heads(8, 8, 1, 4, 64), ScanKernel::kTensorCore};
  each({&layer, 1}, [&](const RecurrentCase&, DType type) {
    RecurrentProblem problem(layer, type, {{tokens, kEmpty}});
    problem.inputs.angles = random_matrix(problem.inputs.x.rows, 4, type, 1, 0.5f, 1);
    problem.inputs.dt_bias.values = {0, 0};
    // The angles are a sum of terms that are each under 2 pi and good to float32's precision. S and
    // k turn with them, so their errors say no more.
    const double drift = 2 * tokens * roundoff(DType::kF32);
    for (const RecurrentOp op : {kScan, kStep}) {
      const RecurrentErrors errors = problem.errors(problem.run(backend(), op));
      EXPECT_LE(errors.out, recurrent_tolerance(type)) << (op == kScan ? "scan" : "step");
      EXPECT_LE(errors.angles, drift) << (op == kScan ? "scan" : "step");
    }
  });
}

// Replaces about half of the values.
void sprinkle(Matrix& matrix, DType type, uint64_t seed, const std::vector<float>& extremes) {
  for (size_t i = 0; i < matrix.values.size(); ++i) {
    const size_t choice = random_bits(seed, i) % (2 * extremes.size());
    if (choice < extremes.size()) matrix.values[i] = rounded(type, extremes[choice]);
  }
}

TEST_P(RecurrentOps, ExtremeInputsGiveFiniteResults) {
  each(some_cases(), [&](const RecurrentCase& layer, DType type) {
    RecurrentProblem problem(layer, type, {{2 * layer.shape.chunk + 1, kInPlace}});
    RecurrentInputs& inputs = problem.inputs;
    sprinkle(inputs.dt, type, 1, {-1e4f, -100, -20, 25, 100, 1e4f});
    sprinkle(inputs.a, type, 2, {-1e30f, -100, 0, 1, 100, 1e30f});
    sprinkle(inputs.trap, type, 3, {-1e4f, -100, 100, 1e4f});
    sprinkle(inputs.angles, type, 4, {-1e30f, -100, 0, 100, 1e30f});
    sprinkle(inputs.z, type, 5, {-1e4f, -100, 100, 1e4f});
    std::fill(inputs.b[3], inputs.b[4], 0.0f);
    for (const RecurrentOp op : {kScan, kStep}) {
      const RecurrentErrors errors = problem.errors(problem.run(backend(), op));
      EXPECT_TRUE(std::isfinite(errors.out + errors.state + errors.angles))
          << (op == kScan ? "scan: " : "step: ") << within_tolerance(errors, type).message();
    }
  });
}

// Only a real GPU takes all of the 1.5B models' heads, and a batch.
TEST_P(RecurrentOps, ThePublishedSizesMatchTheReference) {
  const bool whole = GetParam() == "cuda";
  const auto published = [&](int rank) {
    return RecurrentCase{
        grouped(two_heads(64, 128, rank, 32, 64 / rank), {0, whole ? 64 : 1}, 64, 1),
        ScanKernel::kTensorCore, rank > 1 ? Pairing::kHalves : Pairing::kNeighbours};
  };
  const DType type = backend().traits().activations;
  for (const RecurrentCase& layer : {published(1), published(4)}) {
    SCOPED_TRACE(layer.name());
    const RecurrentProblem prompts(layer, type, {{whole ? 700 : 130, kEmpty, 2}, {70, kElsewhere}});
    EXPECT_TRUE(prompts.matches(prompts.run(backend(), kScan)));
    const RecurrentProblem batch(layer, type, std::vector(whole ? 33 : 3, RunOutline{1, kInPlace}));
    EXPECT_TRUE(batch.matches(batch.run(backend(), kStep)));
  }
}

TEST_P(RecurrentOps, TheSmallestAndLargestSizesOfAGpuMatchTheReference) {
  const RecurrentCase limits[] = {
      {two_heads(8, 8, 1, 1, 1), ScanKernel::kTensorCore},
      {grouped(two_heads(128, 128, 8, 64, 256), {0, 1}, 1, 1), ScanKernel::kStreamed},
      {grouped(two_heads(256, 256, 8, 128, 256), {0, 1}, 1, 1), ScanKernel::kGeneric}};
  each(limits, [&](const RecurrentCase& layer, DType type) {
    const RecurrentProblem problem(layer, type, {{simulated() ? 3 : 259, kInPlace}});
    EXPECT_TRUE(problem.matches(problem.run(backend(), kScan)));
    EXPECT_TRUE(problem.matches(problem.run(backend(), kStep)));
  });
}

TEST_P(RecurrentOps, RanksWithNoKernelAreRefusedByName) {
  for (const int rank : {3, 16, 32, 64}) {
    for (const int chunk : {std::max(64 / rank, 1), 16}) {
      EXPECT_THAT(error_of(backend().supports_recurrent(two_heads(64, 128, rank, 32, chunk))),
                  testing::HasSubstr(fmt::format("mimo_rank is {}", rank)));
    }
  }
}

TEST(RecurrentCases, CoverEveryPathThatThePlannerCanSelect) {
  std::vector<std::string> selectable;
  for (const ScanPath& path : selectable_scan_paths()) selectable.push_back(name_of(path));
  for (const std::span<const RecurrentCase> cases : {recurrent_cases(), one_case_per_kernel()}) {
    std::set<std::string> covered;
    for (const RecurrentCase& layer : cases) {
      const std::string path = name_of(ScanPath{layer.kernel, layer.kernel});
      EXPECT_EQ(name_of(plan_scan(layer.shape, DType::kBF16)), path) << layer.name();
      covered.insert(path);
    }
    EXPECT_THAT(covered, testing::UnorderedElementsAreArray(selectable));
  }
}

}  // namespace
}  // namespace lockstep
