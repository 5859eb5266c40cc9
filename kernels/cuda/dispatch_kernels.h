#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/dispatch_ops.h"

// The launchers of the kernels for dispatch. They take ops whose shapes have been checked.

namespace lockstep {

cudaError_t enqueue(const Queue& queue, const CountRecords& op);
cudaError_t enqueue(const Queue& queue, const PackRecords& op);
cudaError_t enqueue(const Queue& queue, const AdmitRecords& op);
cudaError_t enqueue(const Queue& queue, const PackOutputs& op);
cudaError_t enqueue(const Queue& queue, const JoinSlices& op);

}  // namespace lockstep
