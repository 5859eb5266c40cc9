#pragma once

#include <cuda_runtime.h>

#include "base/check.h"
#include "base/dtype.h"
#include "kernels/cuda/ptx/shared_load.cuh"

namespace lockstep::ptx {

inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  LS_CHECK((selector & 0x8888) == 0);
  return __byte_perm(low, high, selector);
}

inline uint32_t index_by_byte(uint32_t base, uint32_t bytes, int i, uint32_t pitch) {
  return base + (bytes >> 8 * i & 0xff) * pitch;
}

inline uint32_t weigh_bytes(uint32_t base, uint32_t bytes, int i, uint32_t factors) {
  const uint32_t two = bytes >> 16 * i;
  return base + (two & 0xff) * (factors & 0xffff) + (two >> 8 & 0xff) * (factors >> 16);
}

inline float byte_to_float(uint32_t bytes, int i) {
  return static_cast<float>(bytes >> 8 * i & 0xff);
}

inline uint32_t load_shared_word(uint32_t address) {
  uint32_t word;
  load_shared<4>(&word, address);
  return word;
}

inline uint32_t look_up(uint32_t address) {
  uint32_t entry;
  load_shared<2>(&entry, address);
  return entry;
}

inline uint32_t scale_pair(uint32_t pair, uint32_t factors, int which) {
  const float factor = bf16_to_float(factors >> 16 * which);
  return float_to_bf16(bf16_to_float(pair) * factor) |
         uint32_t{float_to_bf16(bf16_to_float(pair >> 16) * factor)} << 16;
}

}  // namespace lockstep::ptx
