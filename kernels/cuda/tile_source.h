#pragma once

#include <cuda.h>

#include "kernels/cuda/kernels.h"
#include "kernels/plan/vector_tiling.h"

namespace lockstep {

// A slab is 64 bf16 columns of some rows: 128 bytes a row, its 16-byte pieces permuted by the row's
// low bits so that eight rows of one piece fall in different banks.
inline constexpr int kSlabRowBytes = kSlabColumns * 2;
inline constexpr int kChunkSlabs = kChunkColumns / kSlabColumns;

// A matrix from which a kernel copies tiles of `rows` by one chunk: slab after slab if it is bf16,
// and unit after unit if it is packed. What lies outside the matrix arrives as zeros. Pass it as a
// __grid_constant__ parameter.
struct TileSource {
  CUtensorMap map;  // for sm_90's copy engine
  ConstTensor matrix;
  int rows = 0;
  int bytes = 0;   // of a tile
  int pieces = 0;  // that the map cuts a unit into; 0 for bf16
};

// Rows of a bf16 `matrix` are whole slabs, and start on 16 bytes.
cudaError_t describe_tiles(const Queue& queue, ConstTensor matrix, int rows, TileSource* source);

}  // namespace lockstep
