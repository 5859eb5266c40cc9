#pragma once

// How a warp gets wgmma's first operand, 16 rows of a weight, from a stage into registers.

#include "kernels/cuda/packed_unit.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/plan/matrix_tiling.h"

namespace lockstep {

inline constexpr int kSlabInputs = kMatrixSlabBytes / 2;
inline constexpr int kUnitSlabs = kUnitColumns / kSlabInputs;
inline constexpr int kSlabSteps = kUnitSteps / kUnitSlabs;

// Where the two runs of 8 rows that make a warp's operand lie in a stage of the weight. They are
// neighbours, or else a gate and its up.
struct WarpRows {
  int first;
  int to_second;
};

// A reader's stages are kStageSlabs deep. Its read() takes the operands from step `first` of the
// stage, which must be a constant once loops are unrolled.
template <DType kType>
class PackedReader {
 public:
  static constexpr int kStageSlabs = kUnitSlabs;
  static constexpr bool kOpensWhole = true;  // open() loads all that the warp needs of a stage

  __device__ explicit PackedReader(WarpRows rows, uint32_t points = 0)
      : rows_(rows), points_(points) {}

  __device__ void open(uint32_t stage) {
    units_[0].load(stage + rows_.first);
    units_[1].load(stage + rows_.first + rows_.to_second);
  }

  template <int kSteps>
  __device__ void read(int first, uint32_t (&operands)[kSteps][4]) const {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const StepOperand operand = units_[i % 2].operand(first + i / 2, points_);
      operands[i / 2][i % 2] = operand.low;
      operands[i / 2][i % 2 + 2] = operand.high;
    }
  }

 private:
  WarpRows rows_;
  SharedPoints points_;
  PackedUnit<kType> units_[2];
};

// For bf16, in swizzled slabs that are `slab_bytes` apart.
template <int kSlabs>
class SlabReader {
 public:
  static constexpr int kStageSlabs = kSlabs;
  static constexpr bool kOpensWhole = false;

  __device__ SlabReader(WarpRows rows, int slab_bytes) : slab_bytes_(slab_bytes) {
    const int lane = threadIdx.x % kWarp;
    offset_ = rows.first + lane / 8 % 2 * rows.to_second + lane % 8 * kMatrixSlabBytes +
              (lane / 16 ^ lane % 8) * 16;
  }

  __device__ void open(uint32_t stage) { at_ = stage + offset_; }

  template <int kSteps>
  __device__ void read(int first, uint32_t (&operands)[kSteps][4]) const {
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const int step = first + i;
      ptx::load_blocks(operands[i],
                       (at_ ^ step % kSlabSteps * 32) + step / kSlabSteps * slab_bytes_);
    }
  }

 private:
  int slab_bytes_;
  int offset_;
  uint32_t at_;
};

}  // namespace lockstep
