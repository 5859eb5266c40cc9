#pragma once

// What the kernels that cache a token's rows share. The number of threads is fixed, so a sum's tree
// follows the width of its row and nothing else.

#include "kernels/cuda/norm.cuh"
#include "kernels/latent_ops.h"

namespace lockstep {

inline constexpr int kCacheThreads = 256;

// One pair's angle at a position, or zeros if there is no such pair.
struct RotaryTurn {
  float cos = 0, sin = 0;

  __device__ RotaryTurn(const Rotary& rotary, int position, int pair) {
    if (pair >= rotary.size() / 2) return;
    cos = rotary.rotations.row<float>(position)[pair];
    sin = rotary.rotations.row<float>(position)[rotary.size() / 2 + pair];
  }

  __device__ float2 operator()(float2 x) const {
    return {fmaf(x.x, cos, -x.y * sin), fmaf(x.y, cos, x.x * sin)};
  }

  __device__ void store(float a, float b, bf16& first, bf16& second) const {
    const float2 turned = (*this)({a, b});
    first = __float2bfloat16(turned.x);
    second = __float2bfloat16(turned.y);
  }
};

// Waits for the earlier kernels, and writes the RMS norm of `x` to `out`, which may be `x`.
__device__ inline void write_rms_norm(const bf16* x, const float* norm, int columns, float epsilon,
                                      bf16* out) {
  constexpr int kStep = kCacheThreads * Octet::kSize;
  const int first = static_cast<int>(threadIdx.x) * Octet::kSize;
  const Octet weight = load_octet(norm + first, columns - first);
  ptx::await_earlier_kernels();
  const Octet kept = load_octet(x + first, columns - first);
  float squares = add_squares(0, kept);
  for (int column = first + kStep; column < columns; column += kStep) {
    squares = add_squares(squares, load_octet(x + column, columns - column));
  }
  const float scale = rsqrtf(reduce_block(squares, Sum{}) / static_cast<float>(columns) + epsilon);
  store_octet(out + first, columns - first, normalized(kept, weight, scale));
  for (int column = first + kStep; column < columns; column += kStep) {
    const int left = columns - column;
    store_octet(out + column, left,
                normalized(load_octet(x + column, left), load_octet(norm + column, left), scale));
  }
}

}  // namespace lockstep
