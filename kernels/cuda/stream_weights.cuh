#pragma once

// A token's pre, post and comb from its sums, in one warp. Each lane has a slot.

#include "kernels/cuda/ptx/reciprocal.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/stream_job.h"

namespace lockstep {

class StreamWeigher {
 public:
  // Reads only weights, so it may come before the wait for earlier kernels.
  __device__ explicit StreamWeigher(const MixStreams& op)
      : op_(op),
        row_(row_of_slot(op, slot())),
        scale_(row_ < 0 ? 0 : op.weights.scales[min(slot() / kMostStreams, 2)]),
        bias_(row_ < 0 ? 0 : op.weights.bias[row_]) {}

  // Returns the slot's pre, post, or logit of comb; 0 if the op has none. Unless it is `live`, it
  // reads no sums.
  __device__ float start(int token, bool live) const {
    constexpr int kAtOnce = 32;
    const int segments = segments_of(op_.shape);
    const float* const sums =
        reinterpret_cast<const float*>(op_.scratch.data) + sums_at(op_.shape, token, 0) + slot();
    float total = 0;
#pragma unroll 1
    for (int first = 0; first < segments; first += kAtOnce) {
      float parts[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        parts[i] = live && first + i < segments ? sums[(first + i) * kSumSlots] : 0;
      }
#pragma unroll
      for (const float part : parts) total += part;
    }
    const float squares = __shfl_sync(kAllLanes, total, kSquaresSlot);
    const float norm = rsqrtf(squares / static_cast<float>(op_.streams.columns) + op_.norm_epsilon);
    const float logit = total * norm * scale_ + bias_;
    const float sigmoid = ptx::reciprocal(1 + expf(-logit));
    if (row_ < 0) return 0;
    return slot() < kMostStreams ? sigmoid + op_.epsilon : slot() < kCombSlot ? 2 * sigmoid : logit;
  }

  // Takes what start() gave, and if it is `live` stores the token's mixes.
  __device__ void finish(int token, float started, bool live) const {
    const float logit = row_ < 0 ? -INFINITY : started;
    const float power = expf(logit - reduce_lanes<kMostStreams>(logit, Max{}));
    const float share = power * ptx::reciprocal(reduce_lanes<kMostStreams>(power, Sum{}));
    // Streams that the op lacks mix only with themselves.
    const float comb = sinkhorn(row_ >= 0              ? share + op_.epsilon
                                : source() == target() ? 1
                                                       : 0,
                                live ? op_.shape.iterations : 2);
    if (live && row_ >= 0) op_.mixes.row<float>(token)[row_] = slot() < kCombSlot ? started : comb;
  }

 private:
  __device__ static int slot() { return threadIdx.x % kWarp; }
  __device__ static int source() { return slot() / kMostStreams - 2; }
  __device__ static int target() { return slot() % kMostStreams; }

  // All that the rows, or the columns, have been divided by so far.
  struct Divisors {
    float values[kMostStreams] = {1, 1, 1, 1};
    float inverses[kMostStreams] = {1, 1, 1, 1};

    // A line's sum is now (its elements * the other inverses) / its value.
    template <class Element>
    __device__ void normalize(Element element, const Divisors& other, float epsilon) {
#pragma unroll
      for (int line = 0; line < kMostStreams; ++line) {
        values[line] *= epsilon;
#pragma unroll
        for (int i = 0; i < kMostStreams; ++i) {
          values[line] = fmaf(element(line, i), other.inverses[i], values[line]);
        }
        inverses[line] = ptx::reciprocal(values[line]);
      }
    }

    __device__ float inverse(int line) const {
      float found = inverses[0];
#pragma unroll
      for (int i = 1; i < kMostStreams; ++i) found = line == i ? inverses[i] : found;
      return found;
    }
  };

  // The chain is long and narrow. So every lane runs all of it, with no shuffle on the way, and on
  // the divisors alone: the matrix is scaled once, at the end.
  __device__ float sinkhorn(float own, int iterations) const {
    float square[kMostStreams * kMostStreams];
#pragma unroll
    for (int i = 0; i < kMostStreams * kMostStreams; ++i) {
      square[i] = __shfl_sync(kAllLanes, own, kCombSlot + i);
    }
    const auto in_row = [&](int j, int k) { return square[j * kMostStreams + k]; };
    const auto in_column = [&](int k, int j) { return square[j * kMostStreams + k]; };
    Divisors rows;
    Divisors columns;
    columns.normalize(in_column, rows, op_.epsilon);
#pragma unroll 1
    for (int iteration = 1; iteration < iterations; ++iteration) {
      rows.normalize(in_row, columns, op_.epsilon);
      columns.normalize(in_column, rows, op_.epsilon);
    }
    return own * rows.inverse(source()) * columns.inverse(target());
  }

  const MixStreams& op_;
  int row_;
  float scale_;
  float bias_;
};

}  // namespace lockstep
