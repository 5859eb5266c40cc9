#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/plan/gpu_facts.h"

// Which kernel multiplies a batch by its experts. Both give the same bits.

namespace lockstep {

enum class ExpertKernel : uint8_t {
  kVector,   // few rows for each expert, where reading the weights is all the cost; any card
  kGrouped,  // many rows; Hopper only
};

// GroupChoices and both matmuls must agree, so it follows from nothing that they do not share.
struct ExpertPlan {
  ExpertKernel kernel = ExpertKernel::kVector;
  int tile_rows = 0;  // the most that an ExpertTile has

  bool operator==(const ExpertPlan&) const = default;
};

// For `tokens` that each choose `chosen` of a layer's `experts`.
ExpertPlan plan_experts(int tokens, int chosen, int experts, const GpuFacts& gpu);

std::string_view name_of(ExpertKernel kernel);

// The grouped kernel's warpgroups. They share each copy of a tile's rows, and have the registers
// for the sums of this many.
inline constexpr int kGroupedGroups = 3;
inline constexpr int kLongestGroupedTile = 192;

// How many of them a task gives outputs to, when about `tiles` have the outputs of `tile_groups`
// warpgroups each. With few tasks, smaller ones fill the card more evenly.
int grouped_task_groups(int tiles, int tile_groups, const GpuFacts& gpu);

// Both kernels take inputs in multiples of this.
inline constexpr int kExpertInputStep = 64;

}  // namespace lockstep
