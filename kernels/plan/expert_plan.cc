#include "kernels/plan/expert_plan.h"

#include <algorithm>

#include "base/check.h"
#include "kernels/plan/expert_order.h"

namespace lockstep {
namespace {

// Rows for the average expert, above which the grouped kernel is as fast or faster.
constexpr int kMostVectorRows = 8;

// Trained routers give some experts several times the average, and a second tile reads an expert's
// weights again.
constexpr int kSkew = 3;

// What a grouped task takes whatever its outputs, in the time that one warpgroup's take.
constexpr double kTaskOverhead = 0.5;

}  // namespace

ExpertPlan plan_experts(int tokens, int chosen, int experts, const GpuFacts& gpu) {
  LS_CHECK(experts > 0);
  const bool has_wgmma = gpu.code == GpuCode::kSm90a;
  const int64_t choices = int64_t{tokens} * chosen;
  if (has_wgmma && choices > int64_t{kMostVectorRows} * experts) {
    return {ExpertKernel::kGrouped, kLongestGroupedTile};
  }
  // A token chooses an expert at most once.
  const int64_t busy = std::min<int64_t>(tokens, ceil_div(kSkew * choices, experts));
  // The vector kernel's longest tile is slower than the grouped kernel.
  const int longest = has_wgmma ? 16 : 32;
  int rows = kShortestExpertTile;
  while (rows < busy && rows < longest) rows *= 2;
  return {ExpertKernel::kVector, rows};
}

int grouped_task_groups(int tiles, int tile_groups, const GpuFacts& gpu) {
  const auto time = [&](int groups) {
    const int64_t tasks = int64_t{tiles} * ceil_div(tile_groups, groups);
    return static_cast<double>(ceil_div(tasks, gpu.multiprocessors)) * (groups + kTaskOverhead);
  };
  // A lone warpgroup would leave the tensor cores idle while it dequantises.
  return time(kGroupedGroups - 1) < time(kGroupedGroups) ? kGroupedGroups - 1 : kGroupedGroups;
}

std::string_view name_of(ExpertKernel kernel) {
  return kernel == ExpertKernel::kVector ? "vector" : "grouped";
}

}  // namespace lockstep
