#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/plan/latent_tiling.h"
#include "kernels/pooled_ops.h"

// Launch an op by a plan that latent_plan.h made for it.

namespace lockstep {

cudaError_t enqueue(const Queue& queue, const AbsorbQueries& op, const ProjectionPlan& plan);
cudaError_t enqueue(const Queue& queue, const LatentAttention& op, const LatentPlan& plan);
cudaError_t enqueue(const Queue& queue, const PooledAttention& op, const LatentPlan& plan);
cudaError_t enqueue(const Queue& queue, const ExpandValues& op, const ProjectionPlan& plan);

}  // namespace lockstep
