#pragma once

#include <cuda.h>

#include <span>

#include "kernels/cuda/matmul_kernels.h"

// What the matrix kernel's launcher and its instantiations share.

namespace lockstep {

// The kernel's one parameter.
struct MatrixJob {
  CUtensorMap weight_map;  // a box is half of a tile's rows
  CUtensorMap x_map;       // a box is one block's share of a slab
  CUtensorMap out_map;     // a box is one warpgroup's buffer; only if `buffered`
  MatrixTiling tiling;
  MatrixMemory memory;
  Tensor out;
  const float* token_scales = nullptr;  // FP8 only
  DType weight = {};
  bool gated = false;
  bool buffered = false;
  int units = 0;         // along the inputs
  int unit_pieces = 0;   // of a blocked weight: rows of the map's box that make a unit
  int box_bytes = 0;     // of the weight's map
  int tile_outputs = 0;  // columns of `out`
  int second_half = 0;   // rows of the weight from a tile's first half to its second
  // In tiles of a whole cluster.
  int row_tiles = 0;
  int token_tiles = 0;
  int band_tiles = 0;  // token tiles that are finished together, so that their x stays in L2
};

struct MatrixKernel {
  void (*function)(MatrixJob) = nullptr;
  int tokens = 0;
  int least_rows = 0;
  int most_rows = 0;
  int copying_threads = 0;  // they follow the warpgroups that multiply
};

std::span<const MatrixKernel> fp8_matrix_kernels();
std::span<const MatrixKernel> bf16_matrix_kernels();  // which take GGUF's types too

// Fills `codes`, [tokens, quantized_row_bytes()], in the FP8 kernel's order of columns, and
// `scales`, [tokens + kMatrixMaxTokens].
cudaError_t enqueue_quantize_tokens(const Queue& queue, ConstTensor x, Tensor codes, float* scales);

}  // namespace lockstep
