#pragma once

// How a warp of the vector kernel gets its weights from a stage into registers.

#include "kernels/cuda/packed_unit.cuh"
#include "kernels/cuda/ptx/mma.cuh"
#include "kernels/cuda/ring.cuh"

namespace lockstep {

inline constexpr int kSlabSteps = kSlabColumns / kMmaDepth;

// Where a warp's operands lie in a stage. The tokens come first.
struct StageView {
  int token_rows;
  int runs;       // the offset of the first
  int run_bytes;  // from one to the next
  int run_rows;
  int warp;  // it takes this unit of each run
  SharedPoints points;
};

// A slab of a warp's weights. Each step has the low columns of every unit, and then the high ones.
template <int kUnits>
using WeightSlab = uint32_t[kSlabSteps][2 * kUnits];

// A warp's rows of one chunk.
template <DType kType, int kUnits>
class WeightChunk {
 public:
  __device__ WeightChunk(uint32_t stage, const StageView& view) : points_(view.points) {
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      units_[unit].load(stage + view.runs + unit * view.run_bytes +
                        view.warp * PackedUnit<kType>::kBytes);
    }
  }

  __device__ void load(WeightSlab<kUnits>& into, int slab) const {
#pragma unroll
    for (int i = 0; i < kSlabSteps * kUnits; ++i) {
      const StepOperand operand =
          units_[i % kUnits].operand(slab * kSlabSteps + i / kUnits, points_);
      into[i / kUnits][i % kUnits] = operand.low;
      into[i / kUnits][kUnits + i % kUnits] = operand.high;
    }
  }

 private:
  SharedPoints points_;
  PackedUnit<kType> units_[kUnits];
};

template <int kUnits>
class WeightChunk<DType::kBF16, kUnits> {
 public:
  __device__ WeightChunk(uint32_t stage, const StageView& view)
      : rows_(stage + view.runs + block() % kUnits * view.run_bytes +
              view.warp * kUnitRows * kSlabRowBytes),
        slab_bytes_(view.run_rows * kSlabRowBytes) {}

  __device__ void load(WeightSlab<kUnits>& into, int slab) const {
#pragma unroll
    for (int step = 0; step < kSlabSteps; step += 2 / kUnits) {
      uint32_t blocks[4];
      ptx::load_blocks(blocks, rows_ + slab * slab_bytes_ +
                                   slab_offset(threadIdx.x % 8, 2 * step + block() / kUnits));
#pragma unroll
      for (int i = 0; i < 4; ++i) into[step + i / (2 * kUnits)][i % (2 * kUnits)] = blocks[i];
    }
  }

 private:
  __device__ static int block() { return threadIdx.x % kWarp / 8; }

  uint32_t rows_;
  int slab_bytes_;
};

}  // namespace lockstep
