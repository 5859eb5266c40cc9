#include "kernels/plan/tuner.h"

#include <algorithm>
#include <functional>
#include <stdexcept>

#include "tests/kernels/plan/cards.h"
#include "tests/support/results.h"

namespace lockstep {
namespace {

using enum MatmulKernel;

constexpr MatmulShape kSquare{4096, 4096};
constexpr MatmulShape kGated{
    28672, 4096, DType::kBF16, DType::kBF16, MatmulRole::kGateUp, Epilogue::kSwiGlu};

// The library offers algorithms 1 and 2, or whatever `offered` says.
class Tuner : public testing::Test, public Measurer {
 protected:
  TuningTime elapsed() override { return now; }

  Result<std::vector<VendorAlgorithm>> algorithms(const MatmulRequest& request) override {
    now += step;
    return offered(request.tokens);
  }

  Result<bool> same_bits(const MatmulRequest& request, const MatmulPlan& plan) override {
    now += step;
    return exact(request.tokens, plan);
  }

  Result<std::optional<TuningTime>> time(const MatmulRequest& request,
                                         const MatmulPlan& plan) override {
    now += step;
    timed.push_back(request.tokens);
    LS_TRY(health);
    return TuningTime(seconds(plan));
  }

  Status run() {
    now = {};
    timed.clear();
    return tune(workloads, gpu, policy, *this, findings);
  }

  MatmulPlanner planner() const { return {gpu, policy, findings}; }
  MatmulPlan plan(int tokens, const MatmulShape& shape = kSquare) const {
    return must(planner().plan({tokens, shape}));
  }
  Execution rival(int tokens) const {
    const Execution usual = plan(tokens).execution;
    for (const auto& [execution, needs] : planner().candidates({tokens, kSquare})) {
      if (execution != usual && execution.kernel == usual.kernel) return execution;
    }
    throw std::logic_error("there is only one tiling");
  }

  GpuFacts gpu = kH100;
  KernelPolicy policy;
  std::vector<MatmulWorkload> workloads{{kSquare, 2048}};
  Findings findings;
  TuningTime now{};
  TuningTime step{1e-4};
  Status health;
  std::vector<int> timed;
  std::function<double(const MatmulPlan&)> seconds = [](auto&) { return 1.0; };
  std::function<bool(int, const MatmulPlan&)> exact = [](int, auto&) { return true; };
  std::function<std::vector<VendorAlgorithm>(int)> offered = [](int) {
    return std::vector<VendorAlgorithm>{{1}, {2}};
  };
};

TEST_F(Tuner, AChallengerNeedsThreePercent) {
  const Execution usual = plan(1).execution;
  const Execution other = rival(1);
  for (const double share : {0.975, 0.965}) {
    findings.clear();
    seconds = [&](const MatmulPlan& plan) { return plan.execution == other ? share : 1; };
    must(run());
    EXPECT_EQ(plan(1).execution, share < 0.97 ? other : usual);
    EXPECT_EQ(plan(1).source, PlanSource::kMeasuredNow);
  }
}

TEST_F(Tuner, OneLuckyTimingIsNotAWin) {
  const Execution other = rival(1);
  int runs = 0;
  seconds = [&](const MatmulPlan& plan) {
    return plan.execution == other && ++runs == 1 ? 0.5 : 1;
  };
  must(run());
  EXPECT_NE(plan(1).execution, other);
}

TEST_F(Tuner, ExactNumericsNeedTheSameBitsAtBothEndsAndFastOnesDoNot) {
  const Execution other = rival(16);
  seconds = [&](const MatmulPlan& plan) { return plan.execution == other ? 0.5 : 1; };
  for (const int bad : {9, 16}) {
    exact = [&](int tokens, auto&) { return tokens != bad; };
    for (const Numerics numerics : {Numerics::kExact, Numerics::kFast}) {
      findings.clear();
      policy.numerics = numerics;
      must(run());
      EXPECT_EQ(plan(16).execution == other, numerics == Numerics::kFast) << bad;
    }
  }
}

TEST_F(Tuner, OnlyAnAlgorithmWithOurBitsIsAdmitted) {
  exact = [](int tokens, const MatmulPlan& plan) {
    return plan.algorithm[0] != 1 && tokens != 1025;
  };
  must(run());
  EXPECT_EQ(plan(2048).execution.kernel, kVendor);
  EXPECT_EQ(plan(2048).algorithm[0], 2u);
  EXPECT_EQ(plan(1500).execution.kernel, kMatrix);
}

TEST_F(Tuner, ANeighboursAlgorithmCompetes) {
  offered = [](int tokens) { return std::vector<VendorAlgorithm>{{tokens == 2048 ? 7u : 1u}}; };
  seconds = [](const MatmulPlan& plan) { return plan.algorithm[0] == 7 ? 0.5 : 1; };
  must(run());
  EXPECT_EQ(plan(1024).algorithm[0], 7u);
}

TEST_F(Tuner, AFusedKernelCompetesWithItsParts) {
  workloads = {{kGated, 2048}};
  for (const MatmulKernel best : {kMatrix, kUnfused}) {
    findings.clear();
    seconds = [&](const MatmulPlan& plan) { return plan.execution.kernel == best ? 0.5 : 1; };
    must(run());
    EXPECT_EQ(plan(64, kGated).execution.kernel, best);
    EXPECT_EQ(plan(2048, kGated).execution.kernel, best);
  }
}

TEST_F(Tuner, TheVendorPolicyIsNotUpForMeasurement) {
  for (const VendorUse use : {VendorUse::kOff, VendorUse::kForced}) {
    const bool forced = use == VendorUse::kForced;
    findings.clear();
    policy.vendor = use;
    seconds = [&](const MatmulPlan& plan) {
      return (plan.execution.kernel == kVendor) == forced ? 9 : 1;
    };
    must(run());
    for (const int tokens : {1, 64, 2048})
      EXPECT_EQ(plan(tokens).execution.kernel == kVendor, forced);
  }
}

TEST_F(Tuner, SingleTokensComeFirstAndThenTheLargestCount) {
  policy.vendor = VendorUse::kOff;
  workloads.push_back({kGated, 2048});
  must(run());
  timed.erase(std::unique(timed.begin(), timed.end()), timed.end());
  timed.resize(4);
  EXPECT_THAT(timed, testing::ElementsAre(1, 2048, 8, 16));
}

TEST_F(Tuner, KeepsToItsBudgetAndStillAdmitsTheLibraryForTheLargestCount) {
  gpu = kA100;
  policy.admission = Admission::kExperimental;
  for (int i = 1; i < 8; ++i) workloads.push_back({{4096, 4096 + i * 256}, 2048});
  step = TuningTime(0.05);
  must(run());
  EXPECT_LE(now, kTuningBudget);
  EXPECT_EQ(timed.front(), 1);
  for (const auto& [shape, most] : workloads)
    EXPECT_EQ(plan(2048, shape).execution.kernel, kVendor);
  EXPECT_EQ(plan(64).source, PlanSource::kFallback);

  // Later starts finish the admissions, which the card needs, and then do nothing.
  step = TuningTime(1e-4);
  must(run());
  EXPECT_EQ(plan(64).execution.kernel, kVendor);
  EXPECT_THAT(timed, testing::Each(testing::Gt(32)));
  must(run());
  EXPECT_EQ(now.count(), 0);
}

TEST_F(Tuner, ACachedStartMeasuresNothingAndANewShapeOnlyItself) {
  exact = [](int, auto&) { return false; };
  must(run());
  findings = decode_findings(encode_findings(findings));
  must(run());
  EXPECT_EQ(now.count(), 0);
  workloads.push_back({kGated, 1});
  must(run());
  EXPECT_EQ(plan(1).source, PlanSource::kMeasuredEarlier);
  EXPECT_EQ(plan(1, kGated).source, PlanSource::kMeasuredNow);
}

TEST_F(Tuner, SingleTokensThatHadNoTimeAreLeftForTheNextStart) {
  policy.vendor = VendorUse::kOff;
  now = kTuningBudget;
  must(tune(workloads, gpu, policy, *this, findings));
  EXPECT_THAT(timed, testing::IsEmpty());
  must(run());
  EXPECT_EQ(plan(1).source, PlanSource::kMeasuredNow);
  EXPECT_THAT(timed, testing::Each(1));
}

TEST_F(Tuner, AFullDevicePostponesTrialsAndAFailedOneEndsThem) {
  health = exhausted("no memory");
  must(run());
  EXPECT_EQ(plan(1).source, PlanSource::kHeuristic);
  health = {};
  must(run());
  for (const int tokens : {1, 64, 2048}) EXPECT_EQ(plan(tokens).source, PlanSource::kMeasuredNow);
  findings.clear();
  health = internal_error("the device fell over");
  EXPECT_EQ(error_of(run()), "the device fell over");
}

}  // namespace
}  // namespace lockstep
