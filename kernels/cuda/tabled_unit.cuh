#pragma once

// PackedUnit for the tabled types. Their weights come faster than float32 arithmetic on each could
// follow, so a run's few values are rounded once and then picked, two at a time.

#include <cuda_fp16.h>

#include "kernels/cuda/ptx/lookup.cuh"
#include "kernels/cuda/ptx/shared_load.cuh"
#include "kernels/cuda/ptx/shared_store.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/cuda/values.cuh"
#include "kernels/packed_layout.h"

namespace lockstep {

// Row lane / 4 of a step: columns 2t and 2t + 1, then 2t + 8 and 2t + 9, where t = lane % 4.
struct StepOperand {
  uint32_t low, high;
};

__device__ inline float half_of(uint32_t pair, int which) {
  const __half2 halves = *reinterpret_cast<const __half2*>(&pair);
  return which == 0 ? __low2float(halves) : __high2float(halves);
}

// What makes pick_bytes() take the first of four bf16 twice, and in each half what to add for the
// next one in that place.
inline constexpr uint32_t kFirstPair = 0x1010;
inline constexpr uint32_t kPairSteps = 0x2200'0022;

// The selectors of lane t's two levels in a point of IQ2_XXS.
constexpr uint32_t point_selectors(int point, int t) {
  return kFirstPair + lattice::level_of(point, 2 * t) * (kPairSteps & 0xffff) +
         lattice::level_of(point, 2 * t + 1) * (kPairSteps >> 16);
}

// Where a unit finds those, for the point whose index is byte `i` of a word. This needs no
// preparation, and is slow.
struct ConstantPoints {
  __device__ uint32_t selectors(uint32_t indices, int i) const {
    return point_selectors(lattice::point((indices >> 8 * i) & 0xff), threadIdx.x % 4);
  }
};

// A table of point_table_bytes(), with an entry for each point and lane, so that no two rows ask
// the same bank.
class SharedPoints {
 public:
  __device__ explicit SharedPoints(uint32_t table) : own_(table + threadIdx.x % kWarp * 2) {}

  // The whole block calls it, and then meets at a barrier.
  __device__ static void fill(uint32_t table) {
#pragma unroll 4
    for (int piece = threadIdx.x; piece < lattice::kPoints * kPitch / 16; piece += blockDim.x) {
      const int point = lattice::point(piece / (kPitch / 16));
      const uint32_t first = point_selectors(point, 0) | point_selectors(point, 1) << 16;
      const uint32_t second = point_selectors(point, 2) | point_selectors(point, 3) << 16;
      ptx::store_shared(table + piece * 16, uint4{first, second, first, second});
    }
  }

  __device__ uint32_t selectors(uint32_t indices, int i) const {
    return ptx::look_up(ptx::index_by_byte(own_, indices, i, kPitch));
  }

 private:
  static constexpr int kPitch = 2 * kWarp;
  static_assert(point_table_bytes(DType::kIQ2_XXS) == lattice::kPoints * kPitch);

  uint32_t own_;
};

// Whole warps make every call.
template <DType kType>
class TabledUnit;

// A step is a run, with four values. Each of a row's four lanes makes those of four steps.
template <>
class TabledUnit<DType::kQ2_K> {
 public:
  static constexpr int kBytes = PackedLayout(DType::kQ2_K).unit_bytes();

  __device__ void load(uint32_t unit) {
    constexpr PackedLayout kLayout(DType::kQ2_K);
    const int lane = threadIdx.x % kWarp;
    ptx::load_shared<16>(codes_, unit + kLayout.high.offset(lane, 0));
    const uint32_t nibbles = ptx::load_shared_word(unit + kLayout.header_offset(0, 0) + lane * 4);
    const uint32_t units = ptx::load_shared_word(unit + kLayout.header_offset(lane / 4, 16));
    // As subnormal halves the nibbles are 2^-24 and 2^-20 of themselves. No product rounds.
    const float once = half_of(units, 0) * 0x1p24f, twice = 2 * once, thrice = 3 * once;
    const float minimum_unit = half_of(units, 1) * -0x1p20f;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t both = nibbles >> i % 2 * 8;
      const float scale = half_of(both & 0x000f000fu, i / 2);
      const float offset = half_of(both & 0x00f000f0u, i / 2) * minimum_unit;
      values_[i][0] = pack(offset, fmaf(scale, once, offset));
      values_[i][1] = pack(fmaf(scale, twice, offset), fmaf(scale, thrice, offset));
    }
  }

  template <class Points = ConstantPoints>
  __device__ StepOperand operand(int step, Points = {}) const {
    const uint32_t low = __shfl_sync(kAllLanes, values_[step % 4][0], step / 4, 4);
    const uint32_t high = __shfl_sync(kAllLanes, values_[step % 4][1], step / 4, 4);
    const uint32_t codes = (codes_[step / 4] >> step % 4 * 2) & 0x03030303u;
    const auto pair = [&](int i) {
      return ptx::pick_bytes(low, high, ptx::weigh_bytes(kFirstPair, codes, i, kPairSteps));
    };
    return {pair(0), pair(1)};
  }

 private:
  uint32_t codes_[4];
  uint32_t values_[4][2];
};

// Two steps are a run, with three magnitudes. An operand is a lane's part of one group.
template <>
class TabledUnit<DType::kIQ2_XXS> {
 public:
  static constexpr int kBytes = PackedLayout(DType::kIQ2_XXS).unit_bytes();

  __device__ void load(uint32_t unit) {
    const int lane = threadIdx.x % kWarp, first = lane / 4 * 4;
    const uint32_t unstored = lane % 4 == 3 ? 0xffff0000u : 0;
    uint32_t multiples[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      ptx::load_shared<16>(indices_ + 4 * half, unit + lattice_indices_offset(first, half));
      uint32_t row[4];
      ptx::load_shared<16>(row, unit + lattice_signs_offset(first, half));
      // Its high half is the signs of column 7, but for the multiples, which it cancels.
      const uint32_t all = row[0] ^ row[1] ^ row[2] ^ row[3];
      signs_[half] = ptx::load_shared_word(unit + lattice_signs_offset(lane, half)) ^
                     ((all ^ (all << 16)) & unstored);
      multiples[half] = row[3];
    }
    const uint32_t nibbles = __byte_perm(multiples[0], multiples[1], 0x7632);
    odd_numbers_[0] = (nibbles & 0x0f0f0f0fu) * 2 + 0x01010101u;
    odd_numbers_[1] = ((nibbles >> 3) & 0x1e1e1e1eu) | 0x01010101u;
    uint32_t scale;
    ptx::load_shared<2>(&scale, unit + PackedLayout(DType::kIQ2_XXS).header_offset(lane / 4, 0));
    scale_ = half_of(scale, 0);
  }

  template <class Points = ConstantPoints>
  __device__ StepOperand operand(int step, Points points = {}) const {
    const int run = step / 2;
    // Conversions are slow, but these few have their pipe to themselves.
    const float least = ptx::byte_to_float(odd_numbers_[run % 2], run / 2) * scale_;
    const uint32_t lesser = pack(least, least * (lattice::magnitude_of(1) / 8.0f));
    const uint32_t greatest = pack(least * (lattice::magnitude_of(2) / 8.0f), 0);
    const auto pair = [&](int group) {
      const uint32_t selectors = points.selectors(indices_[run], group % 4);
      return ptx::pick_bytes(lesser, greatest, selectors) ^
             ((signs_[group / 16] << group % 16) & 0x80008000u);
    };
    return {pair(2 * step), pair(2 * step + 1)};
  }

 private:
  uint32_t indices_[8];
  uint32_t signs_[2];
  uint32_t odd_numbers_[2];  // 2 * multiple + 1, for the even runs and for the odd ones
  float scale_;
};

// A code's bits, moved into place, are already its value times 2^-126. What is left is a power of
// two up to 2^254, which takes two factors.
template <>
class TabledUnit<DType::kMXFP4> {
 public:
  static constexpr int kBytes = PackedLayout(DType::kMXFP4).unit_bytes();

  __device__ void load(uint32_t unit) {
    constexpr PackedLayout kLayout(DType::kMXFP4);
    const int lane = threadIdx.x % kWarp;
    ptx::load_shared<16>(codes_, unit + kLayout.low.offset(lane, 0));
    ptx::load_shared<16>(codes_ + 4, unit + kLayout.low.offset(lane, 4));
    ptx::load_shared<8>(exponents_, unit + kLayout.header_offset(lane / 4, 0));
  }

  template <class Points = ConstantPoints>
  __device__ StepOperand operand(int step, Points = {}) const {
    const int run = step / 2;
    const uint32_t both = (exponents_[run / 4] >> run % 2 * 8) & 0x00ff00ffu;  // with run ^ 2
    const uint32_t halved = (both << 6) & 0x3f803f80u;
    const uint32_t first = halved + 0x3f803f80u, second = (both << 7) - halved + 0x3f003f00u;
    const auto pair = [&](int which) {
      const uint32_t tiny = widen_e2m1_pair(codes_[run], which);
      return ptx::scale_pair(ptx::scale_pair(tiny, first, run % 4 / 2), second, run % 4 / 2);
    };
    return {pair(step % 2 * 2), pair(step % 2 * 2 + 1)};
  }

 private:
  uint32_t codes_[8];
  uint32_t exponents_[2];
};

}  // namespace lockstep
