#pragma once

#include <nlohmann/json_fwd.hpp>

#include "checkpoint/model_spec.h"
#include "cli/plan/plan.h"

namespace lockstep {

// All that `lockstep plan --json` prints.
nlohmann::ordered_json plan_report(const ModelSpec& spec, const PlanOptions& options);

// The same, as tables.
void print_plan(const nlohmann::ordered_json& report);

}  // namespace lockstep
