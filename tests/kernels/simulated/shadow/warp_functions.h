#pragma once

// CUDA's barriers, shuffles, votes and reductions.

#include <bit>
#include <type_traits>

#include "tests/kernels/simulated/machine/instructions.h"

#define LS_SITE ::lockstep::simulated::Site site = ::lockstep::simulated::Site::current()

namespace lockstep::simulated {

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 8, uint64_t,
                                  std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>>;

// `source` counts within the caller's run of `width` lanes. Outside it, the caller keeps its own.
template <class T>
auto shuffle_within(uint32_t mask, T value, int source, int width, Site site) {
  using Promoted = decltype(+value);
  const int lane = lane_index();
  const uint64_t bits =
      shuffle(mask, std::bit_cast<BitsOf<Promoted>>(+value),
              source >= 0 && source < width ? (lane & -width) + source : lane, site);
  return std::bit_cast<Promoted>(static_cast<BitsOf<Promoted>>(bits));
}

inline int lane_within(int width) { return lane_index() & (width - 1); }

}  // namespace lockstep::simulated

inline void __syncthreads(LS_SITE) { lockstep::simulated::meet_block(false, site); }

inline int __syncthreads_count(int vote, LS_SITE) {
  return lockstep::simulated::meet_block(vote != 0, site).ayes;
}

inline int __syncthreads_or(int vote, LS_SITE) { return __syncthreads_count(vote, site) > 0; }
inline int __syncthreads_and(int vote, LS_SITE) { return __syncthreads_count(!vote, site) == 0; }

inline void __syncwarp(unsigned mask = ~0u) { lockstep::simulated::meet_lanes(mask); }

template <class T>
auto __shfl_sync(unsigned mask, T value, int source, int width = 32, LS_SITE) {
  return lockstep::simulated::shuffle_within(mask, value, source & (width - 1), width, site);
}

template <class T>
auto __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, LS_SITE) {
  return lockstep::simulated::shuffle_within(
      mask, value, lockstep::simulated::lane_within(width) ^ flip, width, site);
}

template <class T>
auto __shfl_up_sync(unsigned mask, T value, int delta, int width = 32, LS_SITE) {
  return lockstep::simulated::shuffle_within(
      mask, value, lockstep::simulated::lane_within(width) - delta, width, site);
}

template <class T>
auto __shfl_down_sync(unsigned mask, T value, int delta, int width = 32, LS_SITE) {
  return lockstep::simulated::shuffle_within(
      mask, value, lockstep::simulated::lane_within(width) + delta, width, site);
}

inline unsigned __ballot_sync(unsigned mask, int vote, LS_SITE) {
  return lockstep::simulated::lanes_with(mask, vote != 0, 1, site);
}

inline int __any_sync(unsigned mask, int vote, LS_SITE) {
  return __ballot_sync(mask, vote, site) != 0;
}

inline int __all_sync(unsigned mask, int vote, LS_SITE) {
  return __ballot_sync(mask, !vote, site) == 0;
}

template <class T>
unsigned __match_any_sync(unsigned mask, T value, LS_SITE) {
  const auto bits = std::bit_cast<lockstep::simulated::BitsOf<decltype(+value)>>(+value);
  return lockstep::simulated::lanes_with(mask, bits, bits, site);
}

#define LS_REDUCTION(name, fold, T)                                                             \
  inline T __reduce_##name##_sync(unsigned mask, T value, LS_SITE) {                            \
    return lockstep::simulated::fold_lanes(mask, value, lockstep::simulated::Fold::fold, site); \
  }

LS_REDUCTION(add, kAdd, int)
LS_REDUCTION(add, kAdd, unsigned)
LS_REDUCTION(min, kMin, int)
LS_REDUCTION(min, kMin, unsigned)
LS_REDUCTION(max, kMax, int)
LS_REDUCTION(max, kMax, unsigned)
LS_REDUCTION(and, kAnd, unsigned)
LS_REDUCTION(or, kOr, unsigned)

#undef LS_REDUCTION
