// TurnHeads. A thread has octets of a head, and so four whole pairs in each.

#include "kernels/cuda/latent_norm.cuh"
#include "kernels/cuda/pooled_kernels.h"
#include "kernels/plan/pooled_tiling.h"

namespace lockstep {
namespace {

constexpr int kTurnWarps = 4;
constexpr int kTurnThreads = kTurnWarps * kWarp;
constexpr int kHeadsAtOnce = 2;  // for each thread, so that a prompt keeps enough loads in flight
constexpr int kLaneOctets = kWidestPooledRow / Octet::kSize / kWarp;
static_assert(kWidestPooledRotary <= kWarp * Octet::kSize);

// The angles of one of the rotated octets.
class OctetTurn {
 public:
  __device__ OctetTurn(const TurnHeads& op, int position, int octet)
      : turns_{{op.rotary, position, 4 * octet},
               {op.rotary, position, 4 * octet + 1},
               {op.rotary, position, 4 * octet + 2},
               {op.rotary, position, 4 * octet + 3}},
        sign_(op.backwards ? -1.0f : 1.0f) {}

  __device__ Octet operator()(Octet x) const {
#pragma unroll
    for (int i = 0; i < Octet::kSize; i += 2) {
      PairTurn turn = turns_[i / 2];
      turn.sin *= sign_;
      const float2 pair = turn({x[i], x[i + 1]});
      x[i] = pair.x, x[i + 1] = pair.y;
    }
    return x;
  }

 private:
  PairTurn turns_[Octet::kSize / 2];
  float sign_;
};

// Without a norm, only the rotated octets are touched. A thread has the same one of a few heads.
__global__ void __launch_bounds__(kTurnThreads)
    turn_heads(const __grid_constant__ TurnHeads op, int heads) {
  ptx::admit_next_kernel();
  const unsigned octets = op.rotary.size() / Octet::kSize;
  const unsigned index = blockIdx.y * kTurnThreads + threadIdx.x;
  const int first = index / octets * kHeadsAtOnce, octet = index % octets;
  const OctetTurn turn(op, op.rotary.positions[blockIdx.x], octet);
  const auto at = [&](int i) {
    bf16* const end = op.x.row<bf16>(blockIdx.x) + (first + i + 1) * op.head_dim;
    return reinterpret_cast<uint4*>(end) - octets + octet;
  };
  ptx::await_earlier_kernels();
  uint4 before[kHeadsAtOnce] = {};
#pragma unroll
  for (int i = 0; i < kHeadsAtOnce; ++i) {
    if (first + i < heads) before[i] = *at(i);
  }
#pragma unroll
  for (int i = 0; i < kHeadsAtOnce; ++i) {
    if (first + i < heads) *at(i) = narrow(turn(widen(before[i])));
  }
}

// A warp takes a few heads. Its lanes take a head's last 32 octets first, which hold the rotated
// ones, and then the 32 before them.
__global__ void __launch_bounds__(kTurnThreads)
    normalize_heads(const __grid_constant__ TurnHeads op, int heads) {
  ptx::admit_next_kernel();
  const int lane = threadIdx.x % kWarp;
  const int first = (blockIdx.y * kTurnWarps + threadIdx.x / kWarp) * kHeadsAtOnce;
  const int rotated = lane - (kWarp - op.rotary.size() / Octet::kSize);  // negative if it is not
  const OctetTurn turn(op, op.rotary.positions[blockIdx.x], max(rotated, 0));
  const auto octet_of = [&](int j) { return op.head_dim / Octet::kSize - (j + 1) * kWarp + lane; };
  const auto exists = [&](int i, int j) { return first + i < heads && octet_of(j) >= 0; };
  const auto at = [&](int i, int j) {
    bf16* const head = op.x.row<bf16>(blockIdx.x) + (first + i) * op.head_dim;
    return reinterpret_cast<uint4*>(head) + octet_of(j);
  };
  ptx::await_earlier_kernels();
  uint4 before[kHeadsAtOnce][kLaneOctets] = {};
#pragma unroll
  for (int i = 0; i < kHeadsAtOnce; ++i) {
#pragma unroll
    for (int j = 0; j < kLaneOctets; ++j) {
      if (exists(i, j)) before[i][j] = *at(i, j);
    }
  }
#pragma unroll
  for (int i = 0; i < kHeadsAtOnce; ++i) {
    float squares = 0;
#pragma unroll
    for (const uint4 bits : before[i]) squares = add_squares(squares, widen(bits));
    const float scale =
        rsqrtf(reduce_lanes(squares, Sum{}) / static_cast<float>(op.head_dim) + op.epsilon);
#pragma unroll
    for (int j = 0; j < kLaneOctets; ++j) {
      Octet x = widen(before[i][j]);
#pragma unroll
      for (float& value : x.values) value *= scale;
      if (j == 0 && rotated >= 0) x = turn(x);
      if (exists(i, j)) *at(i, j) = narrow(x);
    }
  }
}

}  // namespace

cudaError_t enqueue(const Queue& queue, const TurnHeads& op) {
  const int rotary = op.rotary.size();
  LS_CHECK(rows_aligned(op.x, 16) && op.head_dim % Octet::kSize == 0);
  LS_CHECK(rotary % Octet::kSize == 0 && rotary <= kWidestPooledRotary);
  LS_CHECK(op.head_dim <= kWidestPooledRow);
  const int heads = op.x.columns / op.head_dim;
  const int threads =
      ceil_div(heads, kHeadsAtOnce) * (op.normalize ? kWarp : rotary / Octet::kSize);
  return launch(queue, op.normalize ? normalize_heads : turn_heads,
                {dim3(op.x.rows, ceil_div(threads, kTurnThreads)), kTurnThreads}, op, heads);
}

}  // namespace lockstep
