#pragma once

#include <cstdint>

// Barriers in shared memory, named by their 8-byte-aligned address.

namespace lockstep::ptx {

// Orders this thread's accesses to shared memory before those of later bulk copies.
__device__ inline void fence_bulk_copies() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

__device__ inline void init_barrier(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
  fence_bulk_copies();
}

__device__ inline void arrive(uint32_t barrier) {
  asm volatile("{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(barrier)
               : "memory");
}

// Waits until the barrier has completed phase number `phase`.
__device__ inline void await(uint32_t barrier, int phase) {
  for (uint32_t done = 0; !done;) {
    asm volatile(
#if __CUDA_ARCH__ >= 900
        "{.reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
#else
        "{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
#endif
        : "=r"(done)
        : "r"(barrier), "r"(phase & 1)
        : "memory");
  }
}

}  // namespace lockstep::ptx
