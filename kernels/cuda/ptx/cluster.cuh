#pragma once

#include <cstdint>

// For sm_90a: what the blocks of a cluster do for each other, and stores through the copy engine.
// A grid that is launched without clusters has clusters of one.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace lockstep::ptx {

// Every thread of the cluster calls it, after its block's barriers are initialised.
__device__ inline void publish_barriers() {
  asm volatile(
      "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; "
      "barrier.cluster.wait;" ::
          : "memory");
}

// Arrives at the barrier that block `rank` has where this block has `barrier`.
__device__ inline void arrive_at(uint32_t barrier, int rank, bool arrive) {
  asm volatile(
      "{.reg .pred p; .reg .b32 at; setp.ne.b32 p, %2, 0; mapa.shared::cluster.u32 at, %0, %1;"
      "@p mbarrier.arrive.shared::cluster.b64 _, [at];}" ::"r"(barrier),
      "r"(rank), "r"(int{arrive})
      : "memory");
}

// One box of a four-dimensional tensor map, to the same target and barrier in each block whose
// rank is a bit of `ranks`. This block is among them.
__device__ inline void broadcast_box(uint32_t target, const void* map, int4 at, uint32_t barrier,
                                     uint16_t ranks, uint64_t policy) {
  if ((ranks & (ranks - 1)) == 0) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(target),
        "l"(map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier), "l"(policy)
        : "memory");
    return;
  }
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8;" ::"r"(
          target),
      "l"(map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier), "h"(ranks), "l"(policy)
      : "memory");
}

// One box of a two-dimensional tensor map, as a group of its own.
__device__ inline void store_box(const void* map, int x, int y, uint32_t source) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
      "cp.async.bulk.commit_group;" ::"l"(map),
      "r"(x), "r"(y), "r"(source)
      : "memory");
}

// Waits until all of this thread's stores but the newest `kPending` have read their sources.
template <int kPending>
__device__ inline void await_box_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// The inverse of load_blocks_transposed(), for two or four blocks.
__device__ inline void store_blocks_transposed(uint32_t address, uint32_t a, uint32_t b) {
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1,%2};" ::"r"(address),
               "r"(a), "r"(b)
               : "memory");
}

__device__ inline void store_blocks_transposed(uint32_t address, uint32_t a, uint32_t b, uint32_t c,
                                               uint32_t d) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address),
               "r"(a), "r"(b), "r"(c), "r"(d)
               : "memory");
}

__device__ inline float load_float(uint32_t address) {
  float value;
  asm volatile("ld.shared.f32 %0, [%1];" : "=f"(value) : "r"(address) : "memory");
  return value;
}

// A barrier for the four warps of warpgroup 0, 1 or 2. A barrier named by a register would make the
// block reserve all 16.
__device__ inline void meet_warpgroup(int group) {
  if (group == 0) asm volatile("bar.sync 1, 128;" ::: "memory");
  if (group == 1) asm volatile("bar.sync 2, 128;" ::: "memory");
  if (group == 2) asm volatile("bar.sync 3, 128;" ::: "memory");
}

__device__ inline void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

}  // namespace lockstep::ptx

#endif
