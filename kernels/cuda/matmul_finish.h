#pragma once

#include "kernels/cuda/kernels.h"

// The small kernels that combine what a matmul's warps leave in the workspace.

namespace lockstep {

// Nominates from `count` rank_key()s for each row of `out`.
cudaError_t enqueue_best_key(const Queue& queue, const uint64_t* keys, int count, TokenId first_id,
                             Tensor out);

// `sums` is float32, and holds a matrix like `out` for each segment in turn.
cudaError_t enqueue_segment_sum(const Queue& queue, ConstTensor sums, Tensor out);

}  // namespace lockstep
