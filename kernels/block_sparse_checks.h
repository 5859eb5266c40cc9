#pragma once

#include "kernels/block_sparse_ops.h"

namespace lockstep {

// What every backend asks of a shape.
Status check_sizes(const BlockSparseShape& shape);

}  // namespace lockstep
