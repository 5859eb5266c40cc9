#pragma once

// Turning a unit of a packed weight into tensor-core operands. Each is dequantize() rounded to
// bf16, though a zero may have either sign, which changes no sum.

#include <cuda_fp16.h>

#include <iterator>
#include <type_traits>

#include "kernels/cuda/ptx/shared_load.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/tabled_unit.cuh"
#include "kernels/cuda/values.cuh"
#include "kernels/packed_layout.h"

namespace lockstep {

// PackedUnit for the types whose values are worked out one by one.
template <DType kType>
class ScaledUnit {
 public:
  static constexpr int kBytes = PackedLayout(kType).unit_bytes();

  __device__ void load(uint32_t unit) {
    constexpr PackedLayout kLayout(kType);
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int word = 0; word < kLayout.low.words(); word += 4) {
      ptx::load_shared<16>(low_ + word, unit + kLayout.low.offset(lane, word));
    }
    if constexpr (kLayout.high.bits > 0) {
      ptx::load_shared<kLayout.high.words() * 4>(high_, unit + kLayout.high.offset(lane, 0));
    }
    constexpr int kFirst = std::min(kLayout.header_bytes, 16);
    ptx::load_shared<kFirst>(header_, unit + kLayout.header_offset(lane / 4, 0));
    if constexpr (kLayout.header_bytes > kFirst) {
      ptx::load_shared<kLayout.header_bytes - kFirst>(header_ + 4,
                                                      unit + kLayout.header_offset(lane / 4, 16));
    }
  }

  // The step's four codes, one in each byte.
  __device__ uint32_t codes(int step) const {
    constexpr PackedLayout kLayout(kType);
    const uint32_t low = low_[kLayout.low.word_of(step)];
    if constexpr (kLayout.low.bits == 8) return low;
    const uint32_t nibbles = (low >> kLayout.low.shift_of(step)) & 0x0f0f0f0fu;
    if constexpr (kLayout.high.bits == 0) return nibbles;
    const uint32_t high = high_[kLayout.high.word_of(step)];
    const int shift = kLayout.high.shift_of(step);
    const uint32_t moved = shift < 4 ? high << (4 - shift) : high >> (shift - 4);
    return nibbles | (moved & (kLayout.high.bits == 1 ? 0x10101010u : 0x30303030u));
  }

  // What scale_at() gives for the step's columns.
  __device__ CodeScale scale(int step) const {
    const int run = step / 2;
    if constexpr (kType == DType::kFP8) {
      return {__uint_as_float(header_[step / 8])};
    } else if constexpr (kType == DType::kQ5_1) {
      return {half_at(2 * run), half_at(2 * run + 1)};
    } else if constexpr (kType == DType::kQ4_K || kType == DType::kQ5_K) {
      const auto six_bits = [&](int which) {
        const uint32_t first = header_[1 + which];
        return run < 4 ? first & 0x3f3f3f3fu
                       : ((header_[3] >> 4 * which) & 0x0f0f0f0fu) | ((first >> 2) & 0x30303030u);
      };
      return {scaled<0>(six_bits(0), run % 4, half_at(0)),
              scaled<0>(six_bits(1), run % 4, -half_at(1))};
    } else if constexpr (kType == DType::kQ6_K) {
      return {scaled<128>(header_[step / 4] ^ 0x80808080u, step % 4, half_at(8))};
    } else {
      return {half_at(run)};
    }
  }

  template <class Points = ConstantPoints>
  __device__ StepOperand operand(int step, Points = {}) const {
    const CodeScale by = scale(step);
    const uint32_t four = codes(step);
    float values[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kType == DType::kFP8) {
        const int spread = static_cast<int>(four << (24 - 8 * i)) >> 4;
        values[i] = __uint_as_float(spread & 0x87f00000u) * 0x1p120f * by.scale;
      } else if constexpr (kType == DType::kQ4_K) {
        // As subnormal halves the nibbles need one mask for two, and widen on an idle pipe.
        const uint32_t pair = (low_[step / 2] >> i % 2 * 8) & (0x000f000fu << step % 2 * 4);
        values[i] =
            fmaf(half_of(pair, i / 2), by.scale * (step % 2 ? 0x1p20f : 0x1p24f), by.offset);
      } else if constexpr (zero_code(kType) == 0) {
        values[i] = fmaf(raised<0>(four, i) - kRaise<0>, by.scale, by.offset);
      } else {
        values[i] = scaled<zero_code(kType)>(four, i, by.scale);
      }
    }
    return {pack(values[0], values[1]), pack(values[2], values[3])};
  }

 private:
  // Converting an integer is slow, and placing a byte in a float's fraction is not. Codes that are
  // centred on less than 128 are under 128, and fit where the sum has few significant bits.
  template <int kZero>
  static constexpr float kRaise = kZero < 128 ? 0x1p7f : 0x1p15f;

  // Byte `i`, plus kRaise.
  template <int kZero>
  __device__ static float raised(uint32_t bytes, int i) {
    const int place = kZero < 128 ? 0x7044 | i << 8 : 0x7404 | i << 4;
    // The instruction has one immediate. Hiding this constant leaves it to the selector, which
    // would otherwise be moved into a register for each use.
    const uint32_t raise = __float_as_uint(kRaise<kZero>) * blockDim.z;
    return __uint_as_float(__byte_perm(bytes, raise, place));
  }

  // (Byte `i` - kZero) * scale. Both products fit a float, so nothing rounds.
  template <int kZero>
  __device__ static float scaled(uint32_t bytes, int i, float scale) {
    return fmaf(raised<kZero>(bytes, i), scale, -(kRaise<kZero> + kZero) * scale);
  }

  __device__ float half_at(int index) const { return half_of(header_[index / 2], index % 2); }

  uint32_t low_[PackedLayout(kType).low.words()];
  uint32_t high_[4];
  uint32_t header_[8];
};

// A lane's share of a unit, in a block whose z size is 1. `step` must be a constant once loops are
// unrolled.
template <DType kType>
using PackedUnit = std::conditional_t<is_tabled(kType), TabledUnit<kType>, ScaledUnit<kType>>;

// Calls visit.operator()<type>() if `type` is blocked.
#pragma nv_exec_check_disable
template <size_t kIndex = 0, class Visit>
__host__ __device__ void with_blocked_type(DType type, Visit visit) {
  if constexpr (kIndex < std::size(kBlockedTypes)) {
    constexpr DType kType = kBlockedTypes[kIndex];
    type == kType ? visit.template operator()<kType>() : with_blocked_type<kIndex + 1>(type, visit);
  }
}

// The vector kernels come in two families, so that neither's registers are set by the other's
// types: one for the tabled types, and one for the rest and bf16. Calls visit.operator()<type>().
template <bool kTabled, class Visit>
__device__ void with_type_of_family(DType type, Visit visit) {
  if (kTabled || is_blocked(type)) {
    with_blocked_type(type, [&]<DType kType> {
      if constexpr (is_tabled(kType) == kTabled) visit.template operator()<kType>();
    });
  } else if constexpr (!kTabled) {
    visit.template operator()<DType::kBF16>();
  }
}

}  // namespace lockstep
