#pragma once

#include <cuda_fp16.h>

#include <cstdint>

#include "base/dtype.h"

// Pairs of f16 or e4m3 values, the first in the low bits of a word.

namespace lockstep::ptx {

__device__ inline uint32_t pack_f16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ inline uint32_t pack_f16_saturating(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Two float_to_e4m3() codes, the first in the low byte.
__device__ inline uint16_t pack_e4m3(float low, float high) {
#if __CUDA_ARCH__ >= 890
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return float_to_e4m3(low) | float_to_e4m3(high) << 8;
#endif
}

// Four finite e4m3 values, exactly.
__device__ inline uint2 e4m3_to_f16(uint32_t codes) {
#if __CUDA_ARCH__ >= 890
  uint2 pairs;
  asm("{.reg .b16 low, high; mov.b32 {low, high}, %2;"
      "cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high;}"
      : "=r"(pairs.x), "=r"(pairs.y)
      : "r"(codes));
  return pairs;
#else
  // With its fields moved into place, a code reads as 2^-8 of its value.
  const auto widen = [](uint32_t high_bytes) {
    const uint32_t moved = (high_bytes & 0x80008000u) | (high_bytes >> 1 & 0x3f803f80u);
    const __half2 pair = __hmul2(reinterpret_cast<const __half2&>(moved), __float2half2_rn(256));
    return reinterpret_cast<const uint32_t&>(pair);
  };
  return {widen(__byte_perm(codes, 0, 0x1404)), widen(__byte_perm(codes, 0, 0x3424))};
#endif
}

// As mma(), on f16.
__device__ inline void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

}  // namespace lockstep::ptx
