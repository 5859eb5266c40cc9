#pragma once

#include <cuda_runtime.h>

namespace lockstep::ptx {

inline void wgmma_fence() { simulated::fence_products(); }
inline void wgmma_commit(LS_SITE) { simulated::close_product_group(site); }

template <int kPending>
void wgmma_wait(LS_SITE) {
  simulated::await_product_groups(kPending, site);
}

inline void pin(auto&) {}

template <int kRegisters>
void lower_registers() {}

template <int kRegisters>
void raise_registers() {}

inline uint64_t wgmma_descriptor(uint32_t address, uint32_t group_bytes = 1024,
                                 uint32_t leading_bytes = 16) {
  return address / 16 | leading_bytes / 16 << 16 | uint64_t{group_bytes / 16} << 32 | 1ull << 62;
}

inline uint64_t wgmma_advanced(uint64_t descriptor, uint32_t pieces) { return descriptor + pieces; }

template <int kBlocks>
void wgmma_bf16(float (&c)[kBlocks][4], uint64_t a, uint64_t b, bool add, LS_SITE) {
  simulated::start_product({.c = c, .blocks = kBlocks, .a = a, .b = b, .add = add}, site);
}

template <int kBlocks>
void wgmma_bf16(float (&c)[kBlocks][4], const uint32_t (&a)[4], uint64_t b, bool add, LS_SITE) {
  simulated::start_product({.c = c, .blocks = kBlocks, .a_words = a, .b = b, .add = add}, site);
}

}  // namespace lockstep::ptx
