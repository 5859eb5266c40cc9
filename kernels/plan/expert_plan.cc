#include "kernels/plan/expert_plan.h"

#include <algorithm>

#include "base/check.h"
#include "kernels/plan/expert_order.h"

namespace lockstep {
namespace {

constexpr int kLongestVectorTile = 32;
constexpr int kGroupedTile = 192;

// Rows for the average expert, above which the grouped kernel is faster.
constexpr int kMostVectorRows = 8;

// Trained routers give a few experts several times the average, and a second tile reads an
// expert's weights again.
constexpr int kSkew = 4;

}  // namespace

ExpertPlan plan_experts(int tokens, int chosen, int experts, const GpuFacts& gpu) {
  LS_CHECK(experts > 0);
  const int64_t choices = int64_t{tokens} * chosen;
  if (gpu.code == GpuCode::kSm90a && choices > int64_t{kMostVectorRows} * experts) {
    return {ExpertKernel::kGrouped, kGroupedTile};
  }
  // A token chooses an expert at most once.
  const int64_t busiest = std::min<int64_t>(tokens, ceil_div(kSkew * choices, int64_t{experts}));
  int rows = kShortestExpertTile;
  while (rows < busiest && rows < kLongestVectorTile) rows *= 2;
  return {ExpertKernel::kVector, rows};
}

std::string_view name_of(ExpertKernel kernel) {
  return kernel == ExpertKernel::kVector ? "vector" : "grouped";
}

}  // namespace lockstep
