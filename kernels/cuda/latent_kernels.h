#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/latent_ops.h"

// The launchers of latent attention's kernels, and of its indexer's.

namespace lockstep {

cudaError_t enqueue(const Queue& queue, const CacheLatents& op);
cudaError_t enqueue(const Queue& queue, const RotateHeads& op);
cudaError_t enqueue(const Queue& queue, const ScoreIndex& op);
cudaError_t enqueue(const Queue& queue, const SelectTop& op);
cudaError_t enqueue(const Queue& queue, const AbsorbQueries& op);
cudaError_t enqueue(const Queue& queue, const LatentAttention& op);
cudaError_t enqueue(const Queue& queue, const ExpandValues& op);

}  // namespace lockstep
