#pragma once

#include <cuda_fp16.h>

#include "kernels/cuda/ptx/mma.cuh"

namespace lockstep::ptx {

inline uint32_t pack_f16(float low, float high) {
  return float_to_f16(low) | uint32_t{float_to_f16(high)} << 16;
}

inline uint32_t pack_f16_saturating(float low, float high) {
  const auto finite = [](float x) { return fabsf(x) > 65504 ? copysignf(65504, x) : x; };
  return pack_f16(finite(low), finite(high));
}

inline uint16_t pack_e4m3(float low, float high) {
  return float_to_e4m3(low) | float_to_e4m3(high) << 8;
}

inline uint2 e4m3_to_f16(uint32_t codes) {
  const auto code = [&](int i) { return e4m3_to_float(codes >> 8 * i); };
  return {pack_f16(code(0), code(1)), pack_f16(code(2), code(3))};
}

inline void mma_f16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, LS_SITE) {
  mma<true>(c, a, b0, b1, site);
}

}  // namespace lockstep::ptx
