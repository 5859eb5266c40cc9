#pragma once

#include <cstdint>

// Cluster launch control, from sm_100: a block takes over the work of one that has not started.

#if __CUDA_ARCH__ >= 1000
#define LS_HAS_LAUNCH_CONTROL

namespace lockstep::ptx {

// Asks that a cluster of this grid not be started. The answer is 16 bytes of shared memory, on 16
// bytes, which count toward the barrier as a bulk copy's do. A block that has read a refusal must
// not ask again.
__device__ inline void try_cancel_block(uint32_t answer, uint32_t barrier) {
  asm volatile(
      "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 "
      "[%0], [%1];" ::"r"(answer),
      "r"(barrier)
      : "memory");
}

// The blockIdx.x of the block that an answer cancelled, or -1 for a refusal.
__device__ inline int cancelled_block(uint32_t answer) {
  int block;
  asm volatile(
      "{.reg .b64 low, high; .reg .b128 whole; .reg .pred p;"
      "ld.shared.v2.b64 {low, high}, [%1]; mov.b128 whole, {low, high}; mov.b32 %0, -1;"
      "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, whole;"
      "@p clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %0, whole;}"
      : "=r"(block)
      : "r"(answer)
      : "memory");
  return block;
}

}  // namespace lockstep::ptx

#endif
