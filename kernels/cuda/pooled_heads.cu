// TurnHeads.

#include "kernels/cuda/head_turns.cuh"
#include "kernels/cuda/pooled_kernels.h"

namespace lockstep {
namespace {

constexpr int kTurnWarps = 4;
constexpr int kTurnThreads = kTurnWarps * kWarp;
constexpr int kHeadsAtOnce = 2;  // for each thread, so that a prompt keeps enough loads in flight

// Without a norm, only the rotated octets are touched. A thread has the same one of a few heads.
__global__ void __launch_bounds__(kTurnThreads)
    turn_heads(const __grid_constant__ TurnHeads op, int heads) {
  ptx::admit_next_kernel();
  const unsigned octets = op.rotary.size() / Octet::kSize;
  const unsigned index = blockIdx.y * kTurnThreads + threadIdx.x;
  const int first = index / octets * kHeadsAtOnce, octet = index % octets;
  const HeadOctetTurn turn(op.rotary, op.rotary.positions[blockIdx.x], octet, op.backwards);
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

// A warp takes a few heads.
__global__ void __launch_bounds__(kTurnThreads)
    normalize_heads(const __grid_constant__ TurnHeads op, int heads) {
  ptx::admit_next_kernel();
  const int first = (blockIdx.y * kTurnWarps + threadIdx.x / kWarp) * kHeadsAtOnce;
  const WarpHeadTurn turn(op.rotary, op.rotary.positions[blockIdx.x], op.head_dim, op.backwards);
  uint4 octets[kHeadsAtOnce][WarpHeadTurn::kRounds] = {};
  const auto for_each_octet = [&](auto use) {
#pragma unroll
    for (int i = 0; i < kHeadsAtOnce; ++i) {
#pragma unroll
      for (int round = 0; round < WarpHeadTurn::kRounds; ++round) {
        if (first + i >= heads || turn.octet(round) < 0) continue;
        bf16* const head = op.x.row<bf16>(blockIdx.x) + (first + i) * op.head_dim;
        use(octets[i][round], reinterpret_cast<uint4*>(head) + turn.octet(round));
      }
    }
  };
  ptx::await_earlier_kernels();
  for_each_octet([](uint4& held, const uint4* at) { held = *at; });
#pragma unroll
  for (auto& head : octets) turn(head, op.epsilon);
  for_each_octet([](const uint4& held, uint4* at) { *at = held; });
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
