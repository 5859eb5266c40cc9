#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/recurrent_ops.h"

// The launchers of a Mamba-3 layer's kernels. They return cudaErrorInvalidValue for a geometry that
// check_recurrent_shape() refuses.

namespace lockstep {

cudaError_t enqueue(const Queue& queue, const ScanChunks& op);
cudaError_t enqueue(const Queue& queue, const StepStates& op);

}  // namespace lockstep
