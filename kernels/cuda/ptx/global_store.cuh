#pragma once

#include <cstdint>

namespace lockstep::ptx {

// Without a branch, into which the compiler would move the load of `words`, and so expose its wait.
__device__ inline void store_global_if(bool wanted, void* at, uint4 words) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.b32 [%0], {%1,%2,%3,%4};}" ::"l"(at),
      "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(int{wanted})
      : "memory");
}

}  // namespace lockstep::ptx
