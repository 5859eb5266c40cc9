#pragma once

#include "base/error.h"
#include "kernels/cuda/kernels.h"
#include "kernels/stream_ops.h"

// The launchers for residual streams.

namespace lockstep {

// Refuses, by name, a geometry that they do not take on this card.
Status has_kernels(const StreamShape& shape, const GpuFacts& gpu);

cudaError_t enqueue(const Queue& queue, const MixStreams& op);

}  // namespace lockstep
