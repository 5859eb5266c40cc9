#pragma once

#include "base/error.h"
#include "kernels/cuda/kernels.h"
#include "kernels/key_block_ops.h"

// The launchers for attention over chosen key blocks.

namespace lockstep {

// Refuses, by name, a geometry that they do not take on this card.
Status has_kernels(const KeyBlockShape& shape, const GpuFacts& gpu);

cudaError_t enqueue(const Queue& queue, const ChooseKeyBlocks& op);
cudaError_t enqueue(const Queue& queue, const KeyBlockAttention& op);

}  // namespace lockstep
