#pragma once

#include "kernels/cuda/ptx/wgmma.cuh"

// The further sm_90a instructions that attention needs. Operands are f16 if kHalf, or else bf16.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace lockstep::ptx {

// clang-format off
#define LS_WGMMA_SHARED(type)                                                                     \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %66, 0;"                                            \
               "wgmma.mma_async.sync.aligned.m64n128k16.f32." type " {" LS_WGMMA_TEXT_128         \
               "}, %64, %65, p, 1, 1, 0, 0;}"                                                     \
               : LS_WGMMA_C_128 : "l"(a), "l"(b), "r"(int{add}))
#define LS_WGMMA_TRANSPOSED(N, type, a_text, b_text, add_text)                                    \
  asm volatile("{.reg .pred p; setp.ne.b32 p, " add_text ", 0;"                                   \
               "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." type " {" LS_WGMMA_TEXT_##N      \
               "}, {" a_text "}, " b_text ", p, 1, 1, 1;}"                                        \
               : LS_WGMMA_C_##N                                                                   \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{add}))
// clang-format on

// c[64 x 128] = a[64 x 16] * b[128 x 16]^T, plus c if `add`.
template <bool kHalf>
__device__ inline void wgmma_by_rows(float (&c)[16][4], uint64_t a, uint64_t b, bool add) {
  if constexpr (kHalf) {
    LS_WGMMA_SHARED("f16.f16");
  } else {
    LS_WGMMA_SHARED("bf16.bf16");
  }
}

// c[64 x N] = a[64 x 16] * b[16 x N], plus c if `add`. N is 64 or 128.
template <bool kHalf, int kBlocks>
__device__ inline void wgmma_by_columns(float (&c)[kBlocks][4], const uint32_t (&a)[4], uint64_t b,
                                        bool add) {
  static_assert(kBlocks == 8 || kBlocks == 16);
  if constexpr (kBlocks == 8 && kHalf) {
    LS_WGMMA_TRANSPOSED(64, "f16.f16", "%32,%33,%34,%35", "%36", "%37");
  } else if constexpr (kBlocks == 8) {
    LS_WGMMA_TRANSPOSED(64, "bf16.bf16", "%32,%33,%34,%35", "%36", "%37");
  } else if constexpr (kHalf) {
    LS_WGMMA_TRANSPOSED(128, "f16.f16", "%64,%65,%66,%67", "%68", "%69");
  } else {
    LS_WGMMA_TRANSPOSED(128, "bf16.bf16", "%64,%65,%66,%67", "%68", "%69");
  }
}

#undef LS_WGMMA_SHARED
#undef LS_WGMMA_TRANSPOSED

// One box of a four-dimensional tensor map, from (0, 0, 0, w).
__device__ inline void copy_outer_box(uint32_t target, const void* map, int w, uint32_t barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %2, %2, %3}], [%4];" ::"r"(target),
      "l"(map), "r"(0), "r"(w), "r"(barrier)
      : "memory");
}

// A numbered barrier, which opens once `threads` have either waited at it or passed it.
__device__ inline void wait_at_gate(int gate, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(gate), "r"(threads) : "memory");
}

__device__ inline void pass_gate(int gate, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(gate), "r"(threads) : "memory");
}

}  // namespace lockstep::ptx

#endif
