#pragma once

// The constants of the GPU's kernels for pooled_ops.h.

namespace lockstep {

// A token has a few hundred rows, which latent attention's segments would spread over too few
// multiprocessors. Changing this changes the bits.
inline constexpr int kPooledSegmentHalvings = 1;

inline constexpr int kWidestPooledRow = 512;
inline constexpr int kHighestPoolRate = 256;
inline constexpr int kPooledRotaryStep = 8;  // a thread turns 16 bytes
inline constexpr int kWidestPooledRotary = 128;

}  // namespace lockstep
