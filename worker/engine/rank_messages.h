#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "worker/engine/cache_budget.h"
#include "worker/schedule/step_plan.h"

// The values that the ranks of a replica send each other. All ranks are one build, so numbers
// travel as they lie in memory.

namespace lockstep {

// What rank 0 tells another rank of a step.
struct StepOrder {
  StepPlan plan;  // of that rank's attention group
  StepShape shape;
};

std::string encode(const StepPlan& plan, const StepShape& shape);  // a StepOrder
std::string encode(const std::vector<uint32_t>& masks);
std::string encode(const StepResult& result);
std::string encode(const CacheBudget& budget);

Result<StepOrder> decode_order(std::string_view bytes);
Result<std::vector<uint32_t>> decode_masks(std::string_view bytes);
Result<StepResult> decode_result(std::string_view bytes);
Result<CacheBudget> decode_budget(std::string_view bytes);

}  // namespace lockstep
