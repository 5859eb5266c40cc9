// Every way in which the planner can run a matmul, against the reference kernel, bit for bit.

#include <optional>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/gpu_measurer.h"
#include "kernels/cuda/matmul_launcher.h"
#include "kernels/cuda/memory.h"
#include "kernels/cuda/open_queue.h"
#include "tests/kernels/cuda/matmul_problem.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace lockstep {
namespace {

void ok(cudaError_t error) { must(checked(error, "in a test")); }

std::string label(const MatmulShape& shape, int tokens, const Execution& execution) {
  return fmt::format("{} at {} tokens, as {}", describe(shape), tokens, describe(execution));
}

class MatmulKernels : public testing::Test {
 protected:
  void SetUp() override {
    if (must(count_cuda_devices()) == 0) GTEST_SKIP() << "needs a GPU";
    opened_ = must(open_queue(0));
  }

  const Queue& queue() const { return opened_->queue; }

  // Runs the case as the launcher plans it, and returns at how many counts that was by cuBLASLt.
  static int expect_solved(MatmulLauncher& launcher, const MatmulCase& c,
                           const MatmulProblem& problem) {
    int by_vendor = 0;
    for (const int tokens : c.tokens) {
      const MatmulTask task = problem.task(tokens);
      const Execution execution = must(launcher.plan(request_of(task, Phase::kPrefill))).execution;
      by_vendor += execution.kernel == MatmulKernel::kVendor;
      must(launcher.enqueue(task, Phase::kPrefill));
      const testing::AssertionResult solved = problem.solved(task);
      EXPECT_TRUE(solved) << label(c.shape, tokens, execution);
      if (!solved) break;
    }
    return by_vendor;
  }

 private:
  std::optional<OpenQueue> opened_;
};

TEST_F(MatmulKernels, TheComparisonSeesOneChangedBit) {
  const MatmulProblem problem(queue(), {{40, 64, DType::kF32}, {3}});
  const MatmulTask task = problem.task(3);
  ok(enqueue_generic(queue(), task.product));
  ASSERT_TRUE(problem.solved(task));
  float* const place = task.product.out.row<float>(2) + 39;
  uint32_t last = 0;
  ok(cudaMemcpy(&last, place, sizeof last, cudaMemcpyDefault));
  last ^= 1;
  ok(cudaMemcpyAsync(place, &last, sizeof last, cudaMemcpyDefault, queue().stream));
  EXPECT_FALSE(problem.solved(task));
}

TEST_F(MatmulKernels, ATilingWithNoInstantiationIsRefusedByName) {
  const MatmulProblem problem(queue(), {{64, 256}, {3}});
  MatmulRunner runner(queue());
  for (const Execution& execution :
       {Execution{.kernel = MatmulKernel::kVector, .vector = {.tokens = 5}},
        Execution{.kernel = MatmulKernel::kMatrix,
                  .matrix = {.tokens = 5, .rows = 7, .stages = 2}}}) {
    EXPECT_THAT(error_of(runner.run(problem.task(3), Phase::kDecode, {execution})),
                testing::HasSubstr(describe(execution)));
  }
}

class MatmulPaths : public MatmulKernels, public testing::WithParamInterface<DType> {};

TEST_P(MatmulPaths, EveryCandidateGivesTheReferencesBits) {
  const Findings none;
  const MatmulPlanner planner(
      queue().gpu, {.admission = Admission::kExperimental, .vendor = VendorUse::kOff}, none);
  MatmulRunner runner(queue());
  runner.follow(planner, nullptr);
  int failures = 0;
  for (const MatmulCase& c : matmul_cases(GetParam())) {
    SCOPED_TRACE(describe(c.shape));
    const MatmulProblem problem(queue(), c);
    EXPECT_TRUE(problem.reference_is_accurate());
    for (const int tokens : c.tokens) {
      const std::vector<Execution> executions = c.executions(planner, queue().gpu, tokens);
      EXPECT_FALSE(executions.empty());
      for (const Execution& execution : executions) {
        const MatmulTask task = problem.task(tokens);
        ASSERT_TRUE(request_of(task, Phase::kPrefill) == c.request(tokens));
        const Status ran = runner.run(task, Phase::kPrefill, {execution});
        const testing::AssertionResult solved =
            ran ? problem.solved(task) : testing::AssertionFailure() << ran.error().message;
        EXPECT_TRUE(solved) << label(c.shape, tokens, execution);
        if (!solved) ++failures;
        ASSERT_LT(failures, 12) << "the rest were not tried";
      }
    }
  }
}

TEST_P(MatmulPaths, ForcedCublasLtGivesTheReferencesBits) {
  MatmulLauncher launcher(queue(), "test", "");
  for (const MatmulCase& c : matmul_cases(GetParam())) {
    if (!c.vendor) continue;
    const MatmulWorkload workload{c.shape, c.tokens.back()};
    must(launcher.prepare({&workload, 1}, {.vendor = VendorUse::kForced}));
    const int by_vendor = expect_solved(launcher, c, MatmulProblem(queue(), c));
    EXPECT_EQ(by_vendor == 0, needs_matrix_kernel(c.shape.weight, c.shape.role, queue().gpu))
        << describe(c.shape);
  }
}

INSTANTIATE_TEST_SUITE_P(Weights, MatmulPaths, testing::ValuesIn(gpu_weight_types()),
                         [](const auto& test) { return name_of(test.param); });

// Admission tries the two ends of a band; this tries every count between them.
TEST_F(MatmulKernels, CublasLtGivesTheSameBitsAtEveryTokenCount) {
  MatmulCase c;
  for (int tokens = 1; tokens <= 1024; ++tokens) c.tokens.push_back(tokens);
  MatmulLauncher launcher(queue(), "test", "");
  for (const MatmulShape& shape :
       {MatmulShape{4096, 14336}, {576, 1536}, {8200, 576, DType::kF32}}) {
    c.shape = shape;
    const MatmulWorkload workload{shape, c.tokens.back()};
    must(launcher.prepare({&workload, 1}, {.vendor = VendorUse::kForced}));
    EXPECT_GT(expect_solved(launcher, c, MatmulProblem(queue(), c)), 0) << describe(shape);
  }
}

TEST_F(MatmulKernels, TunedPlansKeepTheirBitsAndComeBackFromTheCache) {
  using enum DType;
  const std::vector<int> counts{1, 2, 8, 9, 20, 33, 64, 100, 200, 256, 257, 600};
  const std::vector<MatmulWorkload> workloads{
      {{1024, 4096}, counts.back()},
      {{4096, 2048, kBF16, kBF16, MatmulRole::kGateUp, Epilogue::kSwiGlu}, counts.back()},
      {{2560, 2048, kBF16, kQ4_K, MatmulRole::kQkv, Epilogue::kStore, 512, kQ6_K}, counts.back()},
      {{8200, 1024, kF32, kFP8, MatmulRole::kHead, Epilogue::kNominate}, counts.back()}};
  const TempFolder folder;
  MatmulLauncher first(queue(), "test", folder.path());
  MatmulLauncher second(queue(), "test", folder.path());
  must(first.prepare(workloads, {}));
  must(second.prepare(workloads, {}));
  const int64_t workspace = second.workspace_bytes();
  int measured = 0;
  for (const auto& [shape, most] : workloads) {
    const MatmulCase c{shape, counts};
    expect_solved(second, c, MatmulProblem(queue(), c));
    for (const int tokens : counts) {
      const MatmulPlan now = must(first.plan(c.request(tokens)));
      const MatmulPlan later = must(second.plan(c.request(tokens)));
      const std::string what = label(shape, tokens, now.execution);
      EXPECT_TRUE(now.execution == later.execution && now.algorithm == later.algorithm) << what;
      EXPECT_EQ(now.source == PlanSource::kMeasuredNow,
                later.source == PlanSource::kMeasuredEarlier)
          << what;
      measured += now.source == PlanSource::kMeasuredNow;
    }
  }
  EXPECT_GT(measured, 0);
  EXPECT_EQ(second.workspace_bytes(), workspace);
}

// The library knows nothing of a router's segments, so it is sure to add in another order.
TEST_F(MatmulKernels, ATrialSeesAnotherOrderThroughBf16Rounding) {
  const Findings none;
  const std::unique_ptr<CublasLt> library = must(CublasLt::open());
  GpuMeasurer measurer(queue(), {}, none, library.get(), GpuMeasurer::Clock::now());
  const MatmulRequest request =
      usual_request({256, 2048, DType::kBF16, DType::kBF16, MatmulRole::kRouter}, 2);
  EXPECT_TRUE(must(measurer.same_bits(request, {{MatmulKernel::kGeneric}})));
  const MatmulPlan in_order{.execution = {MatmulKernel::kVendor},
                            .algorithm = must(measurer.algorithms(request)).at(0)};
  EXPECT_TRUE(must(measurer.time(request, in_order)).has_value());
  EXPECT_FALSE(must(measurer.same_bits(request, in_order)));
}

}  // namespace
}  // namespace lockstep
