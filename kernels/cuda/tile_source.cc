#include "kernels/cuda/tile_source.h"

#include "kernels/cuda/tensor_map.h"
#include "kernels/packed_layout.h"

namespace lockstep {

cudaError_t describe_tiles(const Queue& queue, ConstTensor matrix, int rows, TileSource* source) {
  const bool packed = is_blocked(matrix.dtype);
  LS_CHECK(packed ? rows % kUnitRows == 0
                  : matrix.dtype == DType::kBF16 && matrix.columns % kSlabColumns == 0);
  constexpr int kLongestBoxRow = 256 * 8;
  const auto chunk_bytes = static_cast<int>(bytes_of(matrix.dtype, kChunkColumns));
  const int unit_bytes = kUnitRows * chunk_bytes;
  const int pieces = packed ? ceil_div(unit_bytes, kLongestBoxRow) : 0;
  *source = {.matrix = matrix, .rows = rows, .bytes = rows * chunk_bytes, .pieces = pieces};
  if (!queue.overlap) return cudaSuccess;  // sm_80's code has no use for a map

  if (packed) {
    const int piece_bytes = unit_bytes / pieces;
    return encode_tensor_map(
        &source->map, matrix.data, 8,
        {{piece_bytes / 8, 0, piece_bytes / 8},
         {ceil_div(int64_t{matrix.columns}, kUnitColumns) * pieces, piece_bytes, pieces},
         {ceil_div(matrix.rows, kUnitRows), kUnitRows * matrix.row_bytes(), rows / kUnitRows}},
        0);
  }
  // Slabs are the outermost dimension, so that one instruction copies several.
  return encode_tensor_map(&source->map, matrix.data, 2,
                           {{kSlabColumns, 0, kSlabColumns},
                            {matrix.rows, matrix.row_bytes(), rows},
                            {matrix.columns / kSlabColumns, kSlabRowBytes, kChunkSlabs}},
                           kSlabRowBytes);
}

}  // namespace lockstep
