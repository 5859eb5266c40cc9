#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/expert_ops.h"

// Matmuls on the generic kernel, which needs nothing that is not simulated. The experts' launchers
// read the grouped order themselves, as only the host of a simulated GPU can.

namespace lockstep {

cudaError_t enqueue(const Queue& queue, const Matmul& op);
cudaError_t enqueue(const Queue& queue, const ExpertsUp& op);
cudaError_t enqueue(const Queue& queue, const ExpertsDown& op);

}  // namespace lockstep
