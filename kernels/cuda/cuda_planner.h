#pragma once

#include "kernels/backend.h"
#include "kernels/plan/matmul_plan.h"

namespace lockstep {

// The planner that a CUDA backend follows, with what its tuner has found. It must not outlive the
// backend, nor be used during prepare().
MatmulPlanner planner_of(const Backend& cuda_backend);

}  // namespace lockstep
