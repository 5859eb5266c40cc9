#pragma once

#include <nlohmann/json_fwd.hpp>

#include "base/engine.h"
#include "checkpoint/shard_layout.h"
#include "kernels/plan/gpu_facts.h"

namespace lockstep {

// Rank 0's "matmuls" and "attention", as its planner chooses them before anything is timed, and
// supposing that cuBLASLt is admitted. Refuses what that planner would.
Result<nlohmann::ordered_json> kernel_report(const ModelSpec& spec, const ShardLayout& layout,
                                             const EngineOptions& options, const GpuFacts& gpu);

}  // namespace lockstep
