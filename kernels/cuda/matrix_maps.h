#pragma once

#include "kernels/cuda/tensor_map.h"
#include "kernels/packed_layout.h"
#include "kernels/plan/matrix_tiling.h"

// The four-dimensional tensor maps from which the matrix and grouped kernels copy.

namespace lockstep {

// Boxes of `rows` rows by one slab, at {column, row}.
inline cudaError_t map_slabs(CUtensorMap* map, ConstTensor matrix, int rows) {
  const int size = size_of(matrix.dtype);
  return encode_tensor_map(map, matrix.data, size,
                           {{matrix.columns, 0, kMatrixSlabBytes / size},
                            {matrix.rows, matrix.row_bytes(), rows},
                            {1, matrix.row_bytes(), 1},
                            {1, matrix.row_bytes(), 1}},
                           kMatrixSlabBytes);
}

// The rows of a box that make a unit. Each has at most 256 elements of 8 bytes.
constexpr int unit_pieces(DType type) { return ceil_div(PackedLayout(type).unit_bytes(), 256 * 8); }

constexpr int weight_box_bytes(DType type, int rows) {
  return is_blocked(type) ? rows / kUnitRows * PackedLayout(type).unit_bytes()
                          : rows * kMatrixSlabBytes;
}

// Slabs of a bf16 weight. Of a blocked one, boxes of `rows` rows by one unit, at
// {0, unit * unit_pieces(), row / kUnitRows}.
inline cudaError_t map_weight_boxes(CUtensorMap* map, ConstTensor weight, int rows) {
  if (!is_blocked(weight.dtype)) return map_slabs(map, weight, rows);
  const int pieces = unit_pieces(weight.dtype);
  const int piece_bytes = PackedLayout(weight.dtype).unit_bytes() / pieces;
  const int64_t run_bytes = kUnitRows * weight.row_bytes();
  return encode_tensor_map(
      map, weight.data, 8,
      {{piece_bytes / 8, 0, piece_bytes / 8},
       {ceil_div(int64_t{weight.columns}, kUnitColumns) * pieces, piece_bytes, pieces},
       {ceil_div(weight.rows, kUnitRows), run_bytes, rows / kUnitRows},
       {1, run_bytes, 1}},
      0);
}

}  // namespace lockstep
