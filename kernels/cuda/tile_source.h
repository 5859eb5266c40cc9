#pragma once

#include <cuda.h>

#include "kernels/cuda/kernels.h"

namespace lockstep {

// A slab is 64 bf16 columns of some rows: 128 bytes a row, its 16-byte pieces permuted by the row's
// low bits so that eight rows of one piece fall in different banks.
inline constexpr int kSlabRowBytes = kSlabColumns * 2;

// A matrix from which a kernel copies tiles of `rows` by `slabs` slabs, one slab after another.
// What lies outside the matrix arrives as zeros. Pass it as a __grid_constant__ parameter.
struct TileSource {
  CUtensorMap map;  // for sm_90's copy engine
  ConstTensor matrix;
  int rows = 0;
  int slabs = 0;

  constexpr int bytes() const { return rows * slabs * kSlabRowBytes; }
};

// Rows of `matrix` are whole slabs, and start on 16 bytes.
cudaError_t describe_tiles(const Queue& queue, ConstTensor matrix, int rows, int slabs,
                           TileSource* source);

}  // namespace lockstep
