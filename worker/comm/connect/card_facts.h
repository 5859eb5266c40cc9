#pragma once

#include <optional>

#include "kernels/backend.h"
#include "kernels/plan/gpu_facts.h"

namespace lockstep {

// What the planner knows of a backend's card; nothing for a CPU. Reading it takes CUDA's headers,
// which the rest of a worker does not see.
std::optional<GpuFacts> gpu_facts_of(const Backend& backend);

}  // namespace lockstep
