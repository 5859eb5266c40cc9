#pragma once

#include <cstdint>

namespace lockstep::ptx {

// Adds to a counter in global memory, and returns the sum. The caller then sees all that those who
// added before it had seen.
__device__ inline int32_t tally(int32_t* counter, int32_t amount) {
  int32_t before;
  asm volatile("atom.acq_rel.gpu.global.add.s32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(amount)
               : "memory");
  return before + amount;
}

}  // namespace lockstep::ptx
