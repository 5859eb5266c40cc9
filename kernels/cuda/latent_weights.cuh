#pragma once

// How a block of four warps brings a slab of weights into shared memory as bf16.

#include "kernels/cuda/packed_unit.cuh"
#include "kernels/cuda/ptx/async_copy.cuh"
#include "kernels/cuda/ptx/shared_store.cuh"
#include "kernels/plan/latent_tiling.h"

namespace lockstep {

inline constexpr int kProjectionWarps = 4;
inline constexpr int kProjectionThreads = kProjectionWarps * kWarp;

// The block starts copying `rows` rows of a panel, a multiple of 8, from bf16 `source`. Columns
// from `columns` on are left as they are, and rows from `real_rows` on become zeros.
__device__ inline void fetch_panel(uint32_t panel, const bf16* source, int64_t stride, int rows,
                                   int real_rows, int columns) {
  constexpr int kPieces = kPanelColumns / 8;
  const int piece = threadIdx.x % kPieces;
  if (piece * 8 >= columns) return;
#pragma unroll 8
  for (int first = 0; first < rows; first += kProjectionThreads / kPieces) {
    const int row = first + threadIdx.x / kPieces;
    const bool real = row < real_rows;
    ptx::copy_or_zero(panel + row * kPanelRowBytes + piece * 16,
                      source + (real ? row : 0) * stride + piece * 8, real);
  }
}

// Neighbouring panels of a weight, which lie one after another in shared memory. Eight rows of a
// panel are half of a unit of a blocked type, which lands in their place and is widened there.
struct WeightPanels {
  uint32_t start;
  int first_row, rows;  // multiples of 8
  int first_column;     // a multiple of kPanelColumns
  int count;
  int panel_rows;  // from one panel to the next

  __device__ uint32_t at(int panel, int row) const {
    return start + (panel * panel_rows + row) * kPanelRowBytes;
  }
  __device__ int column_of(int panel) const { return first_column + panel * kPanelColumns; }
  __device__ int half_of(int panel) const { return column_of(panel) / kPanelColumns % 2; }

  // Calls use(panel, row) for each eight rows that are this warp's to widen.
  template <class Use>
  __device__ void for_each_own(Use use) const {
    for (int panel = 0; panel < count; ++panel) {
      for (int row = threadIdx.x / kWarp * kUnitRows; row < rows;
           row += kProjectionWarps * kUnitRows) {
        use(panel, row);
      }
    }
  }
};

__device__ inline void fetch_weights(const WeightPanels& panels, const ConstTensor& weight) {
  if (!is_blocked(weight.dtype)) {
    for (int panel = 0; panel < panels.count; ++panel) {
      const int column = panels.column_of(panel);
      fetch_panel(panels.at(panel, 0), weight.row<bf16>(panels.first_row) + column, weight.stride,
                  panels.rows, panels.rows, weight.columns - column);
    }
    return;
  }
  const PackedLayout layout(weight.dtype);
  const int low_bytes = layout.low.end(), unit_bytes = layout.unit_bytes();
  const int64_t row_bytes = weight.row_bytes();
  panels.for_each_own([&](int panel, int row) {
    const std::byte* const unit = weight.data + (panels.first_row + row) * row_bytes +
                                  panels.column_of(panel) / kUnitColumns * unit_bytes;
    const auto copy = [&](int begin, int end) {
      for (int byte = begin + threadIdx.x % kWarp * 16; byte < end; byte += kWarp * 16) {
        ptx::copy_or_zero(panels.at(panel, row) + byte, unit + byte, true);
      }
    };
    // Each half of the low plane has the codes of one half of the columns.
    const int own_low = panels.half_of(panel) * low_bytes / 2;
    copy(own_low, own_low + low_bytes / 2);
    copy(low_bytes, unit_bytes);
  });
}

template <DType kType, int kHalf>
__device__ inline void widen_half_unit(uint32_t place) {
  static_assert(PackedUnit<kType>::kBytes <= kUnitRows * kPanelRowBytes);
  constexpr int kSteps = kUnitSteps / 2;
  PackedUnit<kType> unit;
  unit.load(place);
  __syncwarp();
  const uint32_t own = place + threadIdx.x % kWarp / 4 * kPanelRowBytes + threadIdx.x % 4 * 4;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const StepOperand operand = unit.operand(kHalf * kSteps + step);
    ptx::store_shared(own + step * 32, operand.low);
    ptx::store_shared(own + step * 32 + 16, operand.high);
  }
}

// Once the thread's copies from fetch_weights() have landed. One copy serves every kernel.
__device__ __noinline__ inline void widen_weights(WeightPanels panels, DType type) {
  __syncwarp();
  with_blocked_type(type, [&]<DType kType>() {
    panels.for_each_own([&](int panel, int row) {
      const uint32_t place = panels.at(panel, row);
      panels.half_of(panel) == 0 ? widen_half_unit<kType, 0>(place)
                                 : widen_half_unit<kType, 1>(place);
    });
  });
}

}  // namespace lockstep
