#pragma once

#include <cstdint>

// Signals between GPUs, or between a GPU and its host. They are plain loads and stores, since PCIe
// need not carry atomics.

namespace lockstep::ptx {

// Whoever acquires `value` also sees this thread's earlier accesses as done, and those of the
// threads that it has since met at a barrier.
__device__ inline void store_release(uint64_t* at, uint64_t value) {
  asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
}

__device__ inline uint64_t load_acquire(const uint64_t* at) {
  uint64_t value;
  asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
  return value;
}

// Wall time, which also passes while another process has the GPU.
__device__ inline int64_t nanoseconds() {
  int64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace lockstep::ptx
