#pragma once

#include <nlohmann/json_fwd.hpp>

#include "base/engine.h"
#include "kernels/plan/gpu_facts.h"
#include "worker/model/slice.h"

namespace lockstep {

// A rank's "matmuls", "attention" and, if it has them, "latent_attention" and "experts", as its
// planner chooses them before anything is timed, and supposing that cuBLASLt and the kernels of
// latent attention are admitted. Refuses what that planner would.
Result<nlohmann::ordered_json> kernel_report(const ModelSpec& spec, const Slice& slice,
                                             const EngineOptions& options, const GpuFacts& gpu);

}  // namespace lockstep
