#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/stream_ops.h"

// What the first kernel of MixStreams leaves in scratch for the second. The hidden size is cut into
// segments, and a token has kSumSlots floats for each: its products with the projection's rows,
// laid out as for kMostStreams, and then the sum of its squares. Segments are added in order.

namespace lockstep {

inline constexpr int kMostStreams = 4;
inline constexpr int kStreamSegmentColumns = 128;  // of every stream
inline constexpr int kCombSlot = 2 * kMostStreams;
inline constexpr int kSquaresSlot = kCombSlot + kMostStreams * kMostStreams;
inline constexpr int kSumSlots = 32;

constexpr int segments_of(const StreamShape& shape) {
  return ceil_div(shape.hidden, kStreamSegmentColumns);
}

// In floats from the start of the scratch.
constexpr int64_t sums_at(const StreamShape& shape, int token, int segment) {
  return (int64_t{token} * segments_of(shape) + segment) * kSumSlots;
}

// The projection's row, or -1 if the op has none for this slot.
constexpr int row_of_slot(const MixStreams& op, int slot) {
  const int streams = op.shape.streams;
  const int lines = op.stage == StreamStage::kLast ? 1 : 2 + streams;
  const int line = slot / kMostStreams;
  const int stream = slot % kMostStreams;
  return line < lines && stream < streams ? line * streams + stream : -1;
}

inline constexpr int kMostTurnTokens = 65535;  // a grid's height

// For tokens whose sums fit the scratch.
cudaError_t enqueue_turn(const Queue& queue, const MixStreams& op);

}  // namespace lockstep
