#pragma once

#include "kernels/block_sparse_ops.h"
#include "kernels/cuda/kernels.h"

// The launchers for block-sparse attention.

namespace lockstep {

cudaError_t enqueue(const Queue& queue, const BlockSparseAttention& op);
cudaError_t enqueue(const Queue& queue, const MergeSoftmax& op);

}  // namespace lockstep
