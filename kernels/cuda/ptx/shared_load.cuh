#pragma once

#include <cstdint>

namespace lockstep::ptx {

// 2, 8 or 16 bytes, aligned to as many.
template <int kBytes>
__device__ inline void load_shared(uint32_t* words, uint32_t address) {
  if constexpr (kBytes == 16) {
    asm volatile("ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  } else if constexpr (kBytes == 8) {
    asm volatile("ld.shared.v2.b32 {%0,%1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(address)
                 : "memory");
  } else {
    static_assert(kBytes == 2);
    asm volatile("ld.shared.u16 %0, [%1];" : "=r"(words[0]) : "r"(address) : "memory");
  }
}

}  // namespace lockstep::ptx
