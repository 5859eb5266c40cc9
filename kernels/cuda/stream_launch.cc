#include <algorithm>

#include "kernels/cuda/stream_job.h"
#include "kernels/cuda/stream_kernels.h"
#include "kernels/plan/stream_limits.h"

namespace lockstep {

Status has_kernels(const StreamShape& shape, const GpuFacts&) {
  static_assert(kMostGpuStreams == kMostStreams);
  return check_stream_shape(shape.streams, shape.hidden);
}

cudaError_t enqueue(const Queue& queue, const MixStreams& op) {
  LS_CHECK(has_kernels(op.shape, queue.gpu).has_value());
  LS_CHECK(rows_aligned(op.x, 16) && rows_aligned(op.streams, 16) && rows_aligned(op.out, 16));
  LS_CHECK(reinterpret_cast<uintptr_t>(op.weights.projection) % 16 == 0);
  const int64_t token_bytes = sums_at(op.shape, 1, 0) * int64_t{sizeof(float)};
  const int64_t turn = std::min<int64_t>(op.scratch.bytes / token_bytes, kMostTurnTokens);
  LS_CHECK(turn > 0);
  for (int64_t first = 0; first < op.x.rows; first += turn) {
    const Range tokens{first, std::min<int64_t>(first + turn, op.x.rows)};
    MixStreams part = op;
    part.x = op.x.slice_rows(tokens);
    part.streams = op.streams.slice_rows(tokens);
    part.mixes = op.mixes.slice_rows(tokens);
    part.out = op.out.slice_rows(tokens);
    if (const cudaError_t error = enqueue_turn(queue, part)) return error;
  }
  return cudaSuccess;
}

}  // namespace lockstep
