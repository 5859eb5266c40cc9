#pragma once

#include "base/error.h"
#include "kernels/block_sparse_ops.h"
#include "kernels/cuda/kernels.h"

// The launchers for block-sparse attention.

namespace lockstep {

// Refuses, by name, a geometry that they do not take on this card.
Status has_kernels(const BlockSparseShape& shape, const GpuFacts& gpu);

cudaError_t enqueue(const Queue& queue, const BlockSparseAttention& op);
cudaError_t enqueue(const Queue& queue, const MergeSoftmax& op);

}  // namespace lockstep
