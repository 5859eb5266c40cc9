#pragma once

// What a warp does with one head of RopeCache. A lane holds dimensions 2 * lane and 2 * lane + 1 of
// each half of the head, or zeros if the head is too narrow to reach it. Where only the start of a
// head turns, the first lanes hold the halves of that part, and the next those of the rest.

#include "kernels/cuda/ptx/half.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/values.cuh"
#include "kernels/ops.h"

namespace lockstep {

struct HeadLane {
  int at, half;  // the lane's first dimension, and the distance to its third
  bool held, turns;

  __device__ explicit HeadLane(int head_dim)
      : at(threadIdx.x % kWarp * 2), half(head_dim / 2), held(at < half), turns(true) {}

  __device__ HeadLane(int head_dim, int rotated) : HeadLane(head_dim) {
    turns = at < rotated / 2;
    half = turns ? rotated / 2 : half - rotated / 2;
    if (!turns) at += rotated / 2;
  }

  __device__ bool holds() const { return held; }
};

struct HeadHalves {
  float2 low, high;
};

// In bf16.
struct HeadPairs {
  uint32_t low, high;
};

// Zeros if there is no `row`.
__device__ inline HeadHalves load_halves(const float* row, HeadLane lane) {
  if (!row || !lane.holds()) return {};
  const float* const low = row + lane.at;
  return {{low[0], low[1]}, {low[lane.half], low[lane.half + 1]}};
}

// `own` is the lane's first dimension of the head.
__device__ inline HeadPairs load_head(const bf16* own, HeadLane lane) {
  return lane.holds() ? HeadPairs{load_pair(own), load_pair(own + lane.half)} : HeadPairs{};
}

__device__ inline HeadHalves normalise(HeadHalves x, HeadHalves weight, int head_dim,
                                       float epsilon) {
  const float squares =
      fmaf(x.low.x, x.low.x, x.low.y * x.low.y) + fmaf(x.high.x, x.high.x, x.high.y * x.high.y);
  const float scale = rsqrtf(reduce_lanes(squares, Sum{}) / static_cast<float>(head_dim) + epsilon);
  return {{x.low.x * scale * weight.low.x, x.low.y * scale * weight.low.y},
          {x.high.x * scale * weight.high.x, x.high.y * scale * weight.high.y}};
}

// All that a head's rotation needs but the head. No kernel writes any of it.
struct HeadTurn {
  HeadHalves rotation;  // cosines, then sines
  HeadHalves weight;
  bool normalises;

  __device__ HeadPairs operator()(const RopeCache& op, HeadPairs head) const {
    HeadHalves x{unpack(head.low), unpack(head.high)};
    if (normalises) x = normalise(x, weight, op.shape.head_dim, op.epsilon);
    const auto [cos, sin] = rotation;
    return {pack(fmaf(x.low.x, cos.x, -x.high.x * sin.x), fmaf(x.low.y, cos.y, -x.high.y * sin.y)),
            pack(fmaf(x.high.x, cos.x, x.low.x * sin.x), fmaf(x.high.y, cos.y, x.low.y * sin.y))};
  }
};

__device__ inline HeadTurn load_turn(const RopeCache& op, int position, const float* norm,
                                     HeadLane lane) {
  return {lane.turns ? load_halves(op.rotations.row<float>(position), lane)
                     : HeadHalves{{1, 1}, {0, 0}},
          load_halves(norm, lane), norm != nullptr};
}

// A lane's values as the cache stores them. An e4m3 pair is in the low half of its word.
template <bool kE4M3>
__device__ inline HeadPairs to_cached(HeadPairs head, float scale) {
  const auto narrow = [&](uint32_t pair) {
    const float2 x = unpack(pair);
    return kE4M3 ? ptx::pack_e4m3(x.x / scale, x.y / scale) : pair;
  };
  return {narrow(head.low), narrow(head.high)};
}

// `own` is the lane's first dimension of the head.
template <bool kE4M3>
__device__ inline void store_head(void* own, HeadPairs stored, HeadLane lane) {
  if (!lane.holds()) return;
  auto* const pairs = static_cast<std::conditional_t<kE4M3, uint16_t, uint32_t>*>(own);
  pairs[0] = stored.low;
  pairs[lane.half / 2] = stored.high;
}

// The lane's first dimension of a key or value in the cache.
template <bool kE4M3>
__device__ inline std::byte* cached_head(const RopeCache& op, bool is_value, int slot, int kv_head,
                                         HeadLane lane) {
  const int64_t row = cache_row(slot, kv_head, op.shape.kv_heads);
  return (is_value ? op.cache.values.data : op.cache.keys.data) +
         (row * op.shape.head_dim + lane.at) * (kE4M3 ? 1 : 2);
}

}  // namespace lockstep
