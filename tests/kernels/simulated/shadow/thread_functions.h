#pragma once

// CUDA's functions of one thread. No other thread runs during one, so each is atomic.

#include <math.h>

#include <bit>
#include <cstdint>
#include <type_traits>

template <class A, class B, class T = std::common_type_t<A, B, int>>
constexpr T min(A a, B b) {
  return b != b || static_cast<T>(a) < static_cast<T>(b) ? a : b;
}

template <class A, class B, class T = std::common_type_t<A, B, int>>
constexpr T max(A a, B b) {
  return b != b || static_cast<T>(a) > static_cast<T>(b) ? a : b;
}

inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fdividef(float a, float b) { return a / b; }

// glibc declares these names, and does not export them.
#define __expf expf
#define __sinf sinf
#define __cosf cosf

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __popcll(uint64_t bits) { return std::popcount(bits); }
inline int __clz(unsigned bits) { return std::countl_zero(bits); }
inline int __clzll(uint64_t bits) { return std::countl_zero(bits); }
inline int __ffs(unsigned bits) { return bits == 0 ? 0 : std::countr_zero(bits) + 1; }

inline unsigned __brev(unsigned bits) {
  unsigned reversed = 0;
  for (int i = 0; i < 32; ++i) reversed |= (bits >> i & 1) << (31 - i);
  return reversed;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (bytes >> (selector >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return picked;
}

// clang-format off
template <class T> T __ldg(const T* at) { return *at; }
template <class T> T __ldcg(const T* at) { return *at; }
template <class T> T __ldcs(const T* at) { return *at; }
template <class T> void __stcg(T* at, std::type_identity_t<T> value) { *at = value; }
template <class T> void __stcs(T* at, std::type_identity_t<T> value) { *at = value; }
// clang-format on

inline void __threadfence() {}
inline void __threadfence_block() {}

#define LS_ATOMIC(name, result)                          \
  template <class T>                                     \
  T atomic##name(T* at, std::type_identity_t<T> value) { \
    const T old = *at;                                   \
    *at = result;                                        \
    return old;                                          \
  }

LS_ATOMIC(Add, old + value)
LS_ATOMIC(Sub, old - value)
LS_ATOMIC(Min, min(old, value))
LS_ATOMIC(Max, max(old, value))
LS_ATOMIC(And, (old & value))
LS_ATOMIC(Or, old | value)
LS_ATOMIC(Exch, value)
LS_ATOMIC(Inc, old >= value ? 0 : old + 1)

#undef LS_ATOMIC

template <class T>
T atomicCAS(T* at, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return atomicExch(at, *at == expected ? value : *at);
}
