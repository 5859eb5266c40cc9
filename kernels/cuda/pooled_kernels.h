#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/pooled_ops.h"

// The launchers for attention over a window and pooled rows.

namespace lockstep {

cudaError_t enqueue(const Queue& queue, const CacheWindow& op);
cudaError_t enqueue(const Queue& queue, const PoolRows& op);
cudaError_t enqueue(const Queue& queue, const TurnHeads& op);
cudaError_t enqueue(const Queue& queue, const PooledAttention& op);

}  // namespace lockstep
