#pragma once

#include <cstdint>

// Reads that hold no register, for a kernel that has yet to wait for those before it.

namespace lockstep::ptx {

// To shared memory, as part of a group of async_copy.cuh. Both ends are aligned to 4 bytes.
__device__ inline void copy_word(uint32_t target, const void* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(target), "l"(source) : "memory");
}

// Into L2, where all writes meet, so it may name what an earlier kernel is still writing. Both
// arguments are multiples of 16. Before sm_90 it does nothing.
__device__ inline void prefetch_bytes([[maybe_unused]] const void* at, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(at), "r"(bytes));
#endif
}

}  // namespace lockstep::ptx
