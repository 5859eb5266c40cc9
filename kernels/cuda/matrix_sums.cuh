#pragma once

// What becomes of a warpgroup's sums, which are [output][token] in blocks of 8 tokens.

#include "kernels/cuda/ptx/cluster.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/swiglu.cuh"
#include "kernels/cuda/values.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace lockstep {

// The first two sums become the result.
__device__ inline void apply_gate(float (&block)[4], const Gating& gating = {}) {
  const float2 gate = unpack(pack(block[0], block[1]));
  const float2 up = unpack(pack(block[2], block[3]));
  block[0] = swiglu(gate.x, up.x, gating);
  block[1] = swiglu(gate.y, up.y, gating);
}

// The layout of a warpgroup's results in shared memory: [token][output] in bf16, with the copy
// engine's swizzle.
template <bool kGated>
class SumsBuffer {
 public:
  static constexpr int kOutputs = kGated ? 32 : 64;
  static constexpr int kRowBytes = 2 * kOutputs;

  // Of a token's 8 outputs from 8 * piece.
  __device__ static int offset(int token, int piece) {
    return token * kRowBytes + (piece ^ (kGated ? token / 2 % 4 : token % 8)) * 16;
  }

  __device__ explicit SumsBuffer(int warp) {
    const int lane = threadIdx.x % kWarp;
    own_ = kGated ? offset(lane % 16, warp % 4)
                  : offset(lane / 16 * 8 + lane % 8, warp % 4 * 2 + lane / 8 % 2);
  }

  // Two neighbouring blocks, from a `token` that is a multiple of 16.
  __device__ void write(uint32_t buffer, int token, const float (&a)[4],
                        const float (&b)[4]) const {
    const uint32_t at = buffer + token * kRowBytes + own_;
    if constexpr (kGated) {
      ptx::store_blocks_transposed(at, pack(a[0], a[1]), pack(b[0], b[1]));
    } else {
      ptx::store_blocks_transposed(at, pack(a[0], a[1]), pack(a[2], a[3]), pack(b[0], b[1]),
                                   pack(b[2], b[3]));
    }
  }

 private:
  int own_;
};

}  // namespace lockstep

#endif
