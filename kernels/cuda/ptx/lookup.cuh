#pragma once

#include <cstdint>

// What it takes to pick bf16 values from small tables.

namespace lockstep::ptx {

// __byte_perm(), without its masking of a selector whose nibbles are known to be under 8.
__device__ inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selector));
  return picked;
}

// base + byte `i` of `bytes` * pitch, in one instruction. The pitch is under 256.
__device__ inline uint32_t index_by_byte(uint32_t base, uint32_t bytes, int i, uint32_t pitch) {
  return __dp4a(bytes, pitch << 8 * i, base);
}

// base + the two bytes of half `i` of `bytes`, each times its half of `factors`.
__device__ inline uint32_t weigh_bytes(uint32_t base, uint32_t bytes, int i, uint32_t factors) {
  return i == 0 ? __dp2a_lo(factors, bytes, base) : __dp2a_hi(factors, bytes, base);
}

__device__ inline float byte_to_float(uint32_t bytes, int i) {
  float value;
  asm("cvt.rn.f32.u8 %0, %1;" : "=f"(value) : "r"(bytes >> 8 * i));
  return value;
}

__device__ inline uint32_t load_shared_word(uint32_t address) {
  uint32_t word;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
  return word;
}

// Two bytes of shared memory that no longer change, so the compiler may move the load.
__device__ inline uint32_t look_up(uint32_t address) {
  uint32_t entry;
  asm("ld.shared.u16 %0, [%1];" : "=r"(entry) : "r"(address));
  return entry;
}

// Both bf16 numbers of `pair` times number `which` of `factors`. Subnormals are kept.
__device__ inline uint32_t scale_pair(uint32_t pair, uint32_t factors, int which) {
  uint32_t both, product;
  if (which == 0) {
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {a, a};}" : "=r"(both) : "r"(factors));
  } else {
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {b, b};}" : "=r"(both) : "r"(factors));
  }
#if __CUDA_ARCH__ >= 900
  asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(pair), "r"(both));
#else
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(product) : "r"(pair), "r"(both), "r"(0x80008000u));
#endif
  return product;
}

}  // namespace lockstep::ptx
