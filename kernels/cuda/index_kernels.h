#pragma once

#include "kernels/cuda/latent_kernels.h"
#include "kernels/plan/index_tiling.h"

namespace lockstep {

using IndexKernel = void (*)(ScoreIndex);

// For a form with `warpgroups`.
IndexKernel warpgroup_index_kernel(const IndexForm& form, bool pooled);

}  // namespace lockstep
