#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/key_block_ops.h"

// The launchers for attention over chosen key blocks.

namespace lockstep {

cudaError_t enqueue(const Queue& queue, const ChooseKeyBlocks& op);
cudaError_t enqueue(const Queue& queue, const KeyBlockAttention& op);

}  // namespace lockstep
