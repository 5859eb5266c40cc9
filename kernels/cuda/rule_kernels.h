#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/rule_ops.h"

namespace lockstep {

cudaError_t enqueue(const Queue& queue, const TallyTokens& op);
cudaError_t enqueue(const Queue& queue, const AdjustLogits& op);

}  // namespace lockstep
