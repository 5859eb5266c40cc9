#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "worker/engine/cache_budget.h"
#include "worker/schedule/step_plan.h"

// The values that the ranks of a replica send each other. All ranks are one build, so numbers
// travel as they lie in memory.

namespace lockstep {

std::string encode(const StepPlan& plan);
std::string encode(const CacheBudget& budget);

Result<StepPlan> decode_plan(std::string_view bytes);
Result<CacheBudget> decode_budget(std::string_view bytes);

}  // namespace lockstep
