#pragma once

#include "kernels/cuda/ptx/wgmma.cuh"

namespace lockstep::ptx {

template <bool kHalf>
void wgmma_by_rows(float (&c)[16][4], uint64_t a, uint64_t b, bool add, LS_SITE) {
  simulated::start_product({.c = c, .blocks = 16, .a = a, .b = b, .f16 = kHalf, .add = add}, site);
}

template <bool kHalf, int kBlocks>
void wgmma_by_columns(float (&c)[kBlocks][4], const uint32_t (&a)[4], uint64_t b, bool add,
                      LS_SITE) {
  simulated::start_product({.c = c,
                            .blocks = kBlocks,
                            .a_words = a,
                            .b = b,
                            .b_transposed = true,
                            .f16 = kHalf,
                            .add = add},
                           site);
}

inline void copy_outer_box(uint32_t target, const void* map, int w, uint32_t barrier) {
  simulated::copy_box(target, *static_cast<const simulated::BoxSource*>(map), {0, 0, w}, barrier);
}

inline void wait_at_gate(int gate, int threads, LS_SITE) {
  simulated::meet_numbered(gate, threads, true, site);
}

inline void pass_gate(int gate, int threads, LS_SITE) {
  simulated::meet_numbered(gate, threads, false, site);
}

}  // namespace lockstep::ptx
