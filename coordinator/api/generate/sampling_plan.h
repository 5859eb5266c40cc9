#pragma once

#include <cstdint>

#include "base/error.h"
#include "base/request.h"
#include "coordinator/api/generate/generation_request.h"
#include "coordinator/api/generate/served_model.h"

// Checks how a request wants its tokens drawn, and fills in the model's defaults.

namespace lockstep {

Result<Sampling> plan_sampling(const GenerationOptions& options, const ServedModel& model,
                               uint64_t spare_seed);
Result<LogitRules> plan_rules(const GenerationOptions& options, const ServedModel& model);

}  // namespace lockstep
