// Vector building blocks, compiled once for each instruction set: hence Highway's toggling guard.
#if defined(LOCKSTEP_KERNELS_CPU_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_KERNELS_CPU_LANES_INL_H
#undef LOCKSTEP_KERNELS_CPU_LANES_INL_H
#else
#define LOCKSTEP_KERNELS_CPU_LANES_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr int kLanes = HWY_LANES(float);
inline constexpr int kCacheLineBytes = 64;
inline constexpr bool kManyRegisters = kLanes == 16 || HWY_ARCH_ARM_A64;  // 32, or else 16

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE float sum_of(Vector v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }
HWY_INLINE float max_of(Vector v) { return hn::GetLane(hn::MaxOfLanes(Floats(), v)); }

template <class T>
HWY_INLINE Vector load(const T* values) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(Floats(), values);
  } else {
    return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<T, Floats>(), values));
  }
}

// Goes through f16, which has the same fields but for one more bit of exponent. That bit is set
// only for NaN, whose magnitude carries into it when one is added.
HWY_INLINE Vector load_e4m3(const std::byte* codes) {
  const hn::Rebind<int16_t, Floats> halves;
  const auto bytes =
      hn::LoadU(hn::Rebind<int8_t, Floats>(), reinterpret_cast<const int8_t*>(codes));
  const auto moved = hn::ShiftLeft<7>(hn::PromoteTo(halves, bytes));  // the sign is in two bits
  const auto fix = hn::And(hn::Add(moved, hn::Set(halves, 0x80)), hn::Set(halves, 0x4000));
  const auto f16 = hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), hn::Xor(moved, fix));
  return hn::Mul(hn::PromoteTo(Floats(), f16), splat(256));
}

// With fewer than kLanes values `left`, pads with zeros. A row's tail thus runs through the same
// instructions as its body, and nothing past its end is touched.
template <class T>
HWY_INLINE Vector load(const T* values, int left) {
  if (HWY_LIKELY(left >= kLanes)) return load(values);
  T padded[kLanes] = {};
  std::memcpy(static_cast<void*>(padded), values, static_cast<unsigned>(left) % kLanes * sizeof(T));
  return load(padded);
}

HWY_INLINE void store(Vector v, float* values, int left = kLanes) {
  if (HWY_LIKELY(left >= kLanes)) return hn::StoreU(v, Floats(), values);
  float padded[kLanes];
  hn::StoreU(v, Floats(), padded);
  std::memcpy(values, padded, static_cast<unsigned>(left) % kLanes * sizeof(float));
}

template <class T>
struct Rows {
  T* data;
  int64_t stride;

  HWY_INLINE T* operator[](int64_t row) const { return data + row * stride; }
  HWY_INLINE Rows from(int64_t row, int64_t column = 0) const {
    return {data + row * stride + column, stride};
  }
};

// Copies the last `left` values of each row, padded with zeros.
template <class T>
HWY_NOINLINE void copy_tails(Rows<const T> rows, int count, int left, float* tails) {
  for (int i = 0; i < count; ++i) store(load(rows[i], left), tails + i * kLanes);
}

template <int kA, int kB, class T>
HWY_INLINE void add_products(Rows<const float> a, Rows<const T> b, int k, Vector (&sums)[kA][kB]) {
  Vector b_lanes[kB];
#pragma GCC unroll 8
  for (int j = 0; j < kB; ++j) b_lanes[j] = load(b[j] + k);
#pragma GCC unroll 8
  for (int i = 0; i < kA; ++i) {
    const Vector a_lanes = load(a[i] + k);
#pragma GCC unroll 8
    for (int j = 0; j < kB; ++j) sums[i][j] = hn::MulAdd(a_lanes, b_lanes[j], sums[i][j]);
  }
}

// out[i][j] = dot(a[i], b[j]) for kA rows of a and kB rows of b. Lane l of a dot product adds the
// terms l, l + kLanes, ... in order, and then the lanes are summed, whatever the tile's shape.
// The kB rows after this tile's are fetched meanwhile, since every caller takes them next.
template <int kA, int kB, class T>
HWY_INLINE void dot_tile(Rows<const float> a, Rows<const T> b, int length, Rows<float> out) {
  constexpr int kLineValues = kCacheLineBytes / sizeof(T);
  const int body = length / kLanes * kLanes;
  float a_tails[kA * kLanes];
  float b_tails[kB * kLanes];
  if (HWY_UNLIKELY(body < length)) {
    copy_tails(a.from(0, body), kA, length - body, a_tails);
    copy_tails(b.from(0, body), kB, length - body, b_tails);
  }
  Vector sums[kA][kB];
#pragma GCC unroll 32
  for (int n = 0; n < kA * kB; ++n) sums[n / kB][n % kB] = splat(0);
  const T* ahead = b[kB];
  for (int k = 0; k < body; k += kLanes, ahead += kB * kLanes) {
#pragma GCC unroll 8
    for (int n = 0; n < kB * kLanes; n += kLineValues) hwy::Prefetch(ahead + n);
    add_products(a, b, k, sums);
  }
  if (body < length) add_products({a_tails, kLanes}, Rows<const float>{b_tails, kLanes}, 0, sums);
#pragma GCC unroll 32
  for (int n = 0; n < kA * kB; ++n) out[n / kB][n % kB] = sum_of(sums[n / kB][n % kB]);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
