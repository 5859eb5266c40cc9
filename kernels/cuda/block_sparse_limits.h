#pragma once

#include "base/error.h"
#include "kernels/block_sparse_ops.h"
#include "kernels/plan/gpu_facts.h"

// Apart from the launchers, because nvcc cannot compile base/error.h.

namespace lockstep {

// Refuses, by name, a geometry that the kernels do not take on this card.
Status has_kernels(const BlockSparseShape& shape, const GpuFacts& gpu);

}  // namespace lockstep
