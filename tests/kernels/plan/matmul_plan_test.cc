#include "kernels/plan/matmul_plan.h"

#include <set>

#include "kernels/plan/tuner.h"
#include "tests/kernels/plan/cards.h"
#include "tests/support/results.h"

namespace lockstep {
namespace {

using enum DType;
using enum MatmulKernel;
using enum PlanSource;
using testing::HasSubstr;

constexpr KernelPolicy kExperimental{.admission = Admission::kExperimental};
constexpr KernelPolicy kNoVendor{.vendor = VendorUse::kOff};
constexpr KernelPolicy kForced{.vendor = VendorUse::kForced};
constexpr MatmulShape kRouter{16, 32768, kF32, kBF16, MatmulRole::kRouter};

constexpr MatmulShape square(DType weight) { return {4096, 4096, kBF16, weight}; }
constexpr MatmulShape gated(DType weight) {
  return {28672, 4096, kBF16, weight, MatmulRole::kGateUp, Epilogue::kSwiGlu};
}

constexpr MatmulShape in_groups(DType weight, int rows = 1024, int inputs = 4096) {
  return {.outputs = 8 * rows, .inputs = inputs, .weight = weight, .groups = 8};
}

// With cuBLASLt admitted wherever it is wanted.
MatmulPlan plan_of(const GpuFacts& gpu, const MatmulRequest& request, KernelPolicy policy = {}) {
  const MatmulWorkload workload{request.shape, request.tokens};
  const Findings findings = supposed_findings({&workload, 1}, gpu, policy);
  return must(MatmulPlanner(gpu, policy, findings).plan(request));
}

TEST(MatmulPlan, ChoosesByCardFormatTokensAndPolicy) {
  const struct {
    GpuFacts gpu;
    MatmulShape shape;
    int tokens;
    KernelPolicy policy;
    MatmulKernel kernel;
    PlanSource source;
  } cases[] = {
      {kH100, square(kBF16), 32, {}, kVector, kHeuristic},
      {kH100, square(kBF16), 33, {}, kMatrix, kHeuristic},
      {kH100, square(kBF16), 2048, {}, kVendor, kHeuristic},
      {kH100, square(kBF16), 2048, kNoVendor, kMatrix, kPolicy},
      {kH100, square(kBF16), 1, kForced, kVendor, kPolicy},
      {kH100, square(kQ4_K), 16, {}, kVector, kHeuristic},
      {kH100, square(kQ4_K), 17, {}, kMatrix, kHeuristic},
      {kH100, square(kQ4_K), 2048, {}, kMatrix, kHeuristic},
      {kH100, square(kQ4_K), 2048, kForced, kVendor, kPolicy},
      {kH100, square(kFP8), 1, kForced, kMatrix, kHeuristic},
      {kH100, {4096, 3073, kBF16, kFP8}, 1, {}, kMatrix, kHeuristic},
      {kH100, gated(kQ8_0), 1, {}, kVector, kHeuristic},
      {kH100, gated(kBF16), 2048, {}, kUnfused, kHeuristic},
      {kH100, square(kQ2_K), 128, {}, kVector, kHeuristic},
      {kH100, square(kMXFP4), 129, {}, kVendor, kHeuristic},
      {kH100, in_groups(kBF16), 1, {}, kVector, kHeuristic},
      {kH100, in_groups(kQ8_0), 16, {}, kVector, kHeuristic},
      {kH100, in_groups(kQ8_0), 4096, {}, kMatrix, kHeuristic},
      {kH100, in_groups(kFP8), 1, {}, kMatrix, kHeuristic},
      {kH100, in_groups(kBF16), 4096, {}, kUnfused, kHeuristic},
      {kH100, in_groups(kFP8, 32), 1, {}, kUnfused, kHeuristic},
      {kH100, in_groups(kQ8_0, 128, 64), 1, {}, kUnfused, kHeuristic},
      {kH100, kRouter, 2048, kForced, kVector, kHeuristic},
      {kA100, {16, 256, kF32, kBF16, MatmulRole::kRouter}, 2048, kForced, kVector, kHeuristic},
      {kA100, square(kBF16), 33, {}, kVendor, kHeuristic},
      {kA100, gated(kQ8_0), 1, {}, kUnfused, kHeuristic},
      {kA100, gated(kQ8_0), 1, kExperimental, kVector, kHeuristic},
      {kRtx4090, square(kFP8), 128, {}, kVector, kHeuristic},
      {kB200, square(kFP8), 129, {}, kVendor, kHeuristic},
      {kB200, {57344, 8192, kBF16, kQ4_K}, 2048, kForced, kVector, kHeuristic},  // too large to
                                                                                 // expand
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(fmt::format("sm_{}: {} at {}", c.gpu.capability, describe(c.shape), c.tokens));
    const MatmulPlan plan = plan_of(c.gpu, usual_request(c.shape, c.tokens), c.policy);
    EXPECT_STREQ(name_of(plan.execution.kernel), name_of(c.kernel));
    EXPECT_STREQ(name_of(plan.source), name_of(c.source));
  }
}

TEST(MatmulPlan, DecodeStepsKeepToKernelsThatOverlap) {
  const auto kernel = [](Phase phase) {
    return plan_of(kH100, usual_request(square(kBF16), 256, phase)).execution.kernel;
  };
  EXPECT_EQ(kernel(Phase::kDecode), kMatrix);
  EXPECT_EQ(kernel(Phase::kPrefill), kVendor);
}

TEST(MatmulPlan, WithoutAnAdmittedAlgorithmOurKernelIsTheFallback) {
  const MatmulPlan plan = must(MatmulPlanner(kA100, kForced, {}).plan({2048, square(kBF16)}));
  EXPECT_EQ(plan.execution.kernel, kVector);
  EXPECT_EQ(plan.source, kFallback);
}

TEST(MatmulPlan, UnalignedGeometryGoesOnlyToTheGenericKernel) {
  const Findings none;
  for (const GpuFacts& gpu : kEveryCard) {
    const MatmulPlanner planner(gpu, kForced, none);
    for (const int tokens : {1, 2048}) {
      for (const MatmulRequest& request :
           {usual_request({4096, 3073}, tokens), MatmulRequest{tokens, {4096, 3073}},
            MatmulRequest{.tokens = tokens, .shape = square(kQ8_0), .inputs_aligned = false}}) {
        EXPECT_EQ(planner.candidates(request).size(), 1u);
        EXPECT_EQ(must(planner.plan(request)).execution.kernel, kGeneric);
        EXPECT_EQ(must(planner.plan(request)).source, kFallback);
      }
      EXPECT_FALSE(planner.wants_vendor(
          {.tokens = tokens, .shape = square(kBF16), .output_aligned = false}));
    }
  }
}

TEST(MatmulPlan, RefusesByNameWhatHasNoKernel) {
  const Findings none;
  const MatmulPlanner planner(kH100, {}, none);
  const MatmulWorkload workload{square(kF16), 8};
  EXPECT_THAT(error_of(planner.plan({3, workload.shape})),
              HasSubstr("sm_90 runs the matmul qkv 4096 x 4096 f16 to bf16 at 3 tokens"));
  EXPECT_THAT(error_of(planner.workspace_bytes({&workload, 1})), HasSubstr("f16"));
}

void expect_sound(const GpuFacts& gpu, const MatmulRequest& request) {
  SCOPED_TRACE(
      fmt::format("sm_{}: {} at {}", gpu.capability, describe(request.shape), request.tokens));
  const Findings none;
  const MatmulPlanner stable(gpu, {}, none);
  const Execution chosen = must(stable.plan(request)).execution;
  EXPECT_NE(chosen.kernel, kGeneric);
  const bool fp8 = needs_matrix_kernel(request.shape.weight, request.shape.role, gpu);
  std::set<std::string> names;
  for (const auto& [execution, needs] :
       MatmulPlanner(gpu, kExperimental, none).candidates(request)) {
    EXPECT_TRUE(names.insert(describe(execution)).second) << "twice: " << describe(execution);
    EXPECT_EQ(stable.counterpart(request, execution) == execution, needs == Admission::kStable);
    EXPECT_TRUE(gpu.capability == 90 ? needs == Admission::kStable : execution.kernel != kMatrix);
    EXPECT_TRUE(!fp8 || execution.kernel == kMatrix || execution.kernel == kUnfused);
  }
  EXPECT_TRUE(names.contains(describe(chosen)));
}

TEST(MatmulPlan, EveryCardHasAFastStableKernelForOrdinaryShapes) {
  for (const GpuFacts& gpu : kEveryCard) {
    for (const DType weight :
         {kBF16, kFP8, kQ8_0, kQ4_0, kQ5_0, kQ5_1, kQ4_K, kQ5_K, kQ6_K, kQ2_K, kIQ2_XXS, kMXFP4}) {
      for (const MatmulShape& shape :
           {MatmulShape{576, 1536, kBF16, weight}, gated(weight), in_groups(weight),
            MatmulShape{5120, 4096, kBF16, weight, MatmulRole::kQkv, Epilogue::kStore, 1024, kQ6_K},
            MatmulShape{16, 32768, kF32, weight, MatmulRole::kRouter},
            MatmulShape{128256, 4096, kF32, weight, MatmulRole::kHead},
            MatmulShape{128256, 4096, kF32, weight, MatmulRole::kHead, Epilogue::kNominate}}) {
        for (const int tokens : {1, 16, 33, 2048}) expect_sound(gpu, usual_request(shape, tokens));
      }
    }
  }
}

TEST(MatmulPlan, AFindingCountsInItsBandAndOnlyWhileItIsACandidate) {
  Findings findings;
  const MatmulPlanner planner(kA100, kExperimental, findings);
  const MatmulShape shape = square(kQ8_0);
  const Execution winner = planner.candidates({8, shape}).back().execution;
  ASSERT_NE(winner, must(planner.plan({8, shape})).execution);
  findings[{shape, 8}] = {.fastest = describe(winner), .earlier = true};
  EXPECT_EQ(must(planner.plan({8, shape})).execution, winner);
  for (int tokens = 1; tokens <= 9; ++tokens) {
    EXPECT_EQ(must(planner.plan({tokens, shape})).source,
              tokens == 1 || tokens == 9 ? kHeuristic : kMeasuredEarlier);
  }
  EXPECT_EQ(must(MatmulPlanner(kA100, {}, findings).plan({8, shape})).source, kHeuristic);
  for (const char* stale : {"vector 5 tokens", "cuBLASLt", "generic"}) {
    findings[{shape, 8}].fastest = stale;
    EXPECT_EQ(must(planner.plan({8, shape})).source, kHeuristic) << stale;
  }
}

TEST(MatmulPlan, TheWorkspaceHoldsAnExpansionOnlyWhereOneIsPlanned) {
  const MatmulWorkload workload{gated(kQ4_K), 2048};
  const auto bytes = [&](const GpuFacts& gpu) {
    const Findings findings = supposed_findings({&workload, 1}, gpu, {});
    return must(MatmulPlanner(gpu, {}, findings).workspace_bytes({&workload, 1}));
  };
  EXPECT_EQ(bytes(kA100), 28672 * 4096 * 2);
  EXPECT_LT(bytes(kH100), 28672 * 4096);
}

TEST(TokenBands, CoverEachCountOnceAndAreFoundByIt) {
  for (const int most : {1, 2, 32, 33, 100, 2048, 5000}) {
    Findings findings;
    int next = 1;
    for (const auto& [first, last] : token_bands(most)) {
      ASSERT_EQ(first, next);
      ASSERT_EQ(find_band(findings, kRouter, first), nullptr);
      findings[{kRouter, last}] = {};
      for (; next <= last; ++next)
        ASSERT_EQ(find_band(findings, kRouter, next)->first.second, last);
    }
    EXPECT_EQ(next, most + 1);
  }
}

TEST(Findings, SurviveTheirTextAndNothingElseDecodes) {
  Findings findings;
  findings[{gated(kQ6_K), 1}] = {.fastest = "vector 8 tokens, 2 stages", .earlier = true};
  findings[{in_groups(kQ8_0), 8}] = {.fastest = "unfused", .earlier = true};
  findings[{kRouter, 96}] = {true, VendorAlgorithm{1, ~uint64_t{0}, 3}, "", true};
  const std::string text = encode_findings(findings);
  EXPECT_TRUE(decode_findings(text) == findings);
  EXPECT_TRUE(decode_findings(text.substr(0, text.size() - 4)).empty());
  EXPECT_TRUE(decode_findings(text + "?").empty());
}

}  // namespace
}  // namespace lockstep
