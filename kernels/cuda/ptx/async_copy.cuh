#pragma once

#include <cstdint>

// Asynchronous copies from global to shared memory. Both ends are aligned to 16 bytes.

namespace lockstep::ptx {

// 16 bytes, or zeros in their place, in which case `source` is not read.
__device__ inline void copy_or_zero(uint32_t target, const void* source, bool copy) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(copy ? 16 : 0)
               : "memory");
}

__device__ inline void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups but the newest `kPending`.
template <int kPending>
__device__ inline void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Arrives once this thread's copies so far have landed.
__device__ inline void arrive_after_copies(uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

#if __CUDA_ARCH__ >= 900
// Arrives, and holds the phase open until bulk copies of this many bytes have landed.
__device__ inline void arrive_expecting(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// An L2 policy for bulk copies. Data that is read once should not push out what is read again.
__device__ inline uint64_t cache_policy(bool read_once) {
  uint64_t policy;
  if (read_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  }
  return policy;
}

// One box of a three-dimensional tensor map, from (0, y, z). On sm_120 a target in
// `shared::cluster` turns the copy into a call to the driver, but toolkits before 12.8 have no
// other.
__device__ inline void copy_box(uint32_t target, const void* map, int y, int z, uint32_t barrier,
                                uint64_t policy) {
  asm volatile(
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
      "cp.async.bulk.tensor.3d.shared::cta"
#else
      "cp.async.bulk.tensor.3d.shared::cluster"
#endif
      ".global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6;" ::
          "r"(target),
      "l"(map), "r"(0), "r"(y), "r"(z), "r"(barrier), "l"(policy)
      : "memory");
}

__device__ inline void prefetch_map(const void* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}
#endif

}  // namespace lockstep::ptx
