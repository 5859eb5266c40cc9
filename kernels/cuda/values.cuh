#pragma once

#include <cuda_bf16.h>

#include <cstdint>

#include "kernels/tensor.h"

// Moving bf16 values between memory and float registers.

namespace lockstep {

using bf16 = __nv_bfloat16;

__device__ inline uint32_t pack(float low, float high) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
  return *reinterpret_cast<const uint32_t*>(&pair);
}

__device__ inline float2 unpack(uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u)};
}

__device__ inline float rounded(float value) { return __bfloat162float(__float2bfloat16(value)); }

// Two neighbours, aligned to 4 bytes.
__device__ inline uint32_t load_pair(const bf16* at) {
  return *reinterpret_cast<const uint32_t*>(at);
}
__device__ inline void store_pair(bf16* at, uint32_t pair) {
  *reinterpret_cast<uint32_t*>(at) = pair;
}

// Into a float32 or bf16 tensor.
__device__ inline void store_element(const Tensor& out, int row, int column, float value) {
  if (out.dtype == DType::kF32) {
    out.row<float>(row)[column] = value;
  } else {
    out.row<bf16>(row)[column] = __float2bfloat16(value);
  }
}

// Eight neighbours in a row. Alignment and a row's end change how they are moved, never which
// thread holds them, so neither can change a sum.
struct Octet {
  static constexpr int kSize = 8;
  float values[kSize];

  __device__ float& operator[](int i) { return values[i]; }
};

__device__ inline bool is_whole_vector(const void* at, int available) {
  return available >= Octet::kSize && reinterpret_cast<uintptr_t>(at) % 16 == 0;
}

// Values past `available` are zeros.
template <class T>
__device__ inline Octet load_octet(const T* at, int available) {
  alignas(16) T raw[Octet::kSize];
  if (is_whole_vector(at, available)) {
#pragma unroll
    for (size_t i = 0; i < sizeof raw / sizeof(uint4); ++i) {
      reinterpret_cast<uint4*>(raw)[i] = reinterpret_cast<const uint4*>(at)[i];
    }
  } else {
#pragma unroll
    for (int i = 0; i < Octet::kSize; ++i) raw[i] = i < available ? at[i] : T(0.0f);
  }
  Octet octet;
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) octet[i] = static_cast<float>(raw[i]);
  return octet;
}

// The same in two halves, so that many loads can be on their way before the first is widened.
__device__ inline uint4 load_octet_bits(const bf16* at, int available) {
  if (is_whole_vector(at, available)) return *reinterpret_cast<const uint4*>(at);
  const auto pair = [&](int first) {
    const auto bits = [&](int i) { return i < available ? __bfloat16_as_ushort(at[i]) : 0u; };
    return bits(first) | bits(first + 1) << 16;
  };
  return {pair(0), pair(2), pair(4), pair(6)};
}

__device__ inline Octet widen(uint4 bits) {
  const float2 a = unpack(bits.x), b = unpack(bits.y), c = unpack(bits.z), d = unpack(bits.w);
  return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

__device__ inline uint4 narrow(Octet octet) {
  return {pack(octet[0], octet[1]), pack(octet[2], octet[3]), pack(octet[4], octet[5]),
          pack(octet[6], octet[7])};
}

__device__ inline void store_octet(bf16* at, int available, Octet octet) {
  if (is_whole_vector(at, available)) {
    *reinterpret_cast<uint4*>(at) = narrow(octet);
    return;
  }
#pragma unroll
  for (int i = 0; i < Octet::kSize; ++i) {
    if (i < available) at[i] = __float2bfloat16(octet[i]);
  }
}

}  // namespace lockstep
