#pragma once

#include "kernels/backend.h"
#include "kernels/block_sparse_ops.h"

namespace lockstep {

// What every backend asks of a shape.
Status check_sizes(const BlockSparseShape& shape);

// Names what is wrong with the op's shape, tensors or scale, on which Backend::run() would abort.
// It leaves `fault` and `scratch` aside.
Status check_operands(const BlockSparseAttention& op, DType activations);

// The error that a copy of *op.fault stands for, if any.
Status status_of(BlockSparseFault fault, const BlockSparseAttention& op);

// Runs the op with a `fault` and a `scratch` of its own, and waits for it. Bad operands, a shape
// that the backend does not support, and numbers out of range are all errors.
Status run_checked(Backend& backend, BlockSparseAttention op);

}  // namespace lockstep
