#pragma once

#include <cstdint>

// From sm_90: one block of a cluster storing into another, without the device-wide fence that a
// releasing cluster barrier costs.

#if __CUDA_ARCH__ >= 900

namespace lockstep::ptx {

// The two halves of a barrier for every thread of the cluster. It orders no memory, except that it
// publishes the barriers that the thread has initialised, if asked to.
template <bool kPublishes = false>
__device__ inline void arrive_in_cluster() {
  if (kPublishes) asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ inline void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Where the cluster's first block has what this one has at `address`.
__device__ inline uint32_t in_first_block(uint32_t address) {
  asm("mapa.shared::cluster.u32 %0, %0, 0;" : "+r"(address));
  return address;
}

// Its four bytes count toward those that `barrier`, in the same block, expects.
__device__ inline void store_remotely(uint32_t address, float value, uint32_t barrier) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %1, [%2];" ::"r"(
          address),
      "f"(value), "r"(barrier)
      : "memory");
}

}  // namespace lockstep::ptx

#endif
