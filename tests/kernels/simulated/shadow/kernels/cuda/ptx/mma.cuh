#pragma once

#include <cuda_runtime.h>

namespace lockstep::ptx {

using simulated::shared_address;

// Inlined, these leave a kernel's fragments in variables whose accesses need no checks.
#define LS_INLINE [[gnu::always_inline]] inline

template <class T, class Four>
LS_INLINE void spread(T (&out)[4], Four values) {
  out[0] = values[0], out[1] = values[1], out[2] = values[2], out[3] = values[3];
}

LS_INLINE void load_blocks(uint32_t (&out)[4], uint32_t address, LS_SITE) {
  spread(out, simulated::load_matrices(address, 4, false, site));
}

LS_INLINE void load_blocks_transposed(uint32_t (&out)[4], uint32_t address, LS_SITE) {
  spread(out, simulated::load_matrices(address, 4, true, site));
}

template <bool kF16 = false>
LS_INLINE void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, LS_SITE) {
  const simulated::FourFloats sums =
      simulated::multiply(simulated::FourFloats{c[0], c[1], c[2], c[3]},
                          simulated::FourWords{a[0], a[1], a[2], a[3]}, b0, b1, kF16, site);
  spread(c, sums);
}

}  // namespace lockstep::ptx
