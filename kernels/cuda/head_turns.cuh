#pragma once

// TurnHeads' arithmetic, for the op and for PooledAttention, which fuses it. A thread has octets of
// a head, and so four whole pairs in each.

#include "kernels/cuda/latent_norm.cuh"
#include "kernels/cuda/ptx/shared_load.cuh"
#include "kernels/cuda/ptx/shared_store.cuh"
#include "kernels/plan/pooled_tiling.h"

namespace lockstep {

// The angles of one of the rotated octets.
class HeadOctetTurn {
 public:
  __device__ HeadOctetTurn(const Rotary& rotary, int position, int octet, bool backwards)
      : turns_{{rotary, position, 4 * octet},
               {rotary, position, 4 * octet + 1},
               {rotary, position, 4 * octet + 2},
               {rotary, position, 4 * octet + 3}},
        sign_(backwards ? -1.0f : 1.0f) {}

  __device__ Octet operator()(Octet x) const {
#pragma unroll
    for (int i = 0; i < Octet::kSize; i += 2) {
      RotaryTurn turn = turns_[i / 2];
      turn.sin *= sign_;
      const float2 pair = turn({x[i], x[i + 1]});
      x[i] = pair.x, x[i + 1] = pair.y;
    }
    return x;
  }

 private:
  RotaryTurn turns_[Octet::kSize / 2];
  float sign_;
};

// A warp normalises and turns heads of one token. Its lanes have a head's last 32 octets first,
// which hold the rotated ones, and then the 32 before them.
class WarpHeadTurn {
 public:
  static constexpr int kRounds = kWidestPooledRow / Octet::kSize / kWarp;
  static_assert(kWidestPooledRotary <= kWarp * Octet::kSize);

  __device__ WarpHeadTurn(const Rotary& rotary, int position, int head_dim, bool backwards)
      : head_dim_(head_dim),
        rotated_(lane() - (kWarp - rotary.size() / Octet::kSize)),
        turn_(rotary, position, max(rotated_, 0), backwards) {}

  // The lane's octet in a round. It is negative if there is none, and must then hold zeros.
  __device__ int octet(int round) const {
    return head_dim_ / Octet::kSize - (round + 1) * kWarp + lane();
  }

  __device__ void operator()(uint4 (&octets)[kRounds], float epsilon) const {
    float squares = 0;
#pragma unroll
    for (const uint4 bits : octets) squares = add_squares(squares, widen(bits));
    const float scale =
        rsqrtf(reduce_lanes(squares, Sum{}) / static_cast<float>(head_dim_) + epsilon);
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      Octet x = widen(octets[round]);
#pragma unroll
      for (float& value : x.values) value *= scale;
      if (round == 0 && rotated_ >= 0) x = turn_(x);
      octets[round] = narrow(x);
    }
  }

 private:
  __device__ static int lane() { return static_cast<int>(threadIdx.x % kWarp); }

  int head_dim_;
  int rotated_;  // the lane's octet among the rotated ones, or negative
  HeadOctetTurn turn_;
};

// Warp number `warp` has kEach neighbours among heads that are rows in shared memory.
template <int kEach, class Rows>
__device__ inline void turn_shared_heads(const WarpHeadTurn& turn, float epsilon, Rows heads,
                                         int warp) {
  uint4 octets[kEach][WarpHeadTurn::kRounds] = {};
  const auto for_each_octet = [&](auto use) {
#pragma unroll
    for (int i = 0; i < kEach * WarpHeadTurn::kRounds; ++i) {
      const int head = i / WarpHeadTurn::kRounds, round = i % WarpHeadTurn::kRounds;
      if (turn.octet(round) < 0) continue;
      use(octets[head][round], heads.at(warp * kEach + head, turn.octet(round)));
    }
  };
  for_each_octet([](uint4& held, uint32_t address) {
    uint32_t words[4];
    ptx::load_shared<16>(words, address);
    held = {words[0], words[1], words[2], words[3]};
  });
#pragma unroll
  for (auto& head : octets) turn(head, epsilon);
  for_each_octet([](const uint4& held, uint32_t address) { ptx::store_shared(address, held); });
}

// Turns a pair of a head's output backwards, if it is a rotated one. `column` is even.
class OutputTurn {
 public:
  __device__ OutputTurn(const Rotary& rotary, int position, int head_dim, int column)
      : pair_((column - (head_dim - rotary.size())) / 2), turn_(rotary, position, max(pair_, 0)) {}

  __device__ float2 operator()(float2 x) const {
    RotaryTurn backwards = turn_;
    backwards.sin = -backwards.sin;
    return pair_ < 0 ? x : backwards({rounded(x.x), rounded(x.y)});
  }

 private:
  int pair_;
  RotaryTurn turn_;
};

// Likewise for a warp's accumulator, whose blocks have eight columns each, from `first`.
template <int kBlocks>
__device__ inline void turn_outputs(const Rotary& rotary, int token, int head_dim, int first,
                                    float (&blocks)[kBlocks][4]) {
  constexpr int kReach = std::min(kBlocks, kWidestPooledRotary / 8);
  constexpr int kAtOnce = std::min(kBlocks, 8);  // whose angles are loaded together
#pragma unroll
  for (int start = kBlocks - kReach; start < kBlocks; start += kAtOnce) {
    if (first + 8 * (start + kAtOnce) <= head_dim - rotary.size()) continue;
    const int position = rotary.positions[token];
#pragma unroll
    for (int block = start; block < start + kAtOnce; ++block) {
      const int column = first + 8 * block + 2 * static_cast<int>(threadIdx.x % 4);
      const OutputTurn turn(rotary, position, head_dim, column);
      float(&o)[4] = blocks[block];
      const float2 low = turn({o[0], o[1]}), high = turn({o[2], o[3]});
      o[0] = low.x, o[1] = low.y, o[2] = high.x, o[3] = high.y;
    }
  }
}

}  // namespace lockstep
