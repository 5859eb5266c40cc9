#pragma once

#include <optional>

#include "kernels/backend.h"
#include "kernels/plan/gpu_facts.h"
#include "kernels/plan/matmul_plan.h"

namespace lockstep {

struct CardFacts {
  GpuFacts gpu;
  MatmulPlanner matmuls;  // refers to the backend's findings
};

// How a backend's kernels are chosen; nothing for a CPU. Reading it takes CUDA's headers, which the
// rest of a worker does not see.
std::optional<CardFacts> card_facts_of(const Backend& backend);

}  // namespace lockstep
