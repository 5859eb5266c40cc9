#pragma once

namespace lockstep::ptx {

// A thread's own 32 bytes. Into L2, so it may name what an earlier kernel is still writing.
__device__ inline void prefetch_sector(const void* at) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

}  // namespace lockstep::ptx
