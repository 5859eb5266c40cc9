#pragma once

#include "kernels/plan/latent_plan.h"
#include "kernels/plan/pooled_shape.h"

// How a GPU runs PooledAttention: on latent attention's kernels, and so by its plans.

namespace lockstep {

// Refuses, by name, a geometry that an op of pooled_ops.h or its indexer has no kernel for.
Status check_pooled_shape(const PooledShape& shape, const GpuFacts& gpu);

// For tokens whose positions are under `context`, with or without lists of pooled rows.
LatentRequest pooled_request(const PooledShape& shape, int tokens, int context, bool listed);

}  // namespace lockstep
