#pragma once

#include <cuda.h>

#include <span>

#include "kernels/cuda/matmul_kernels.h"
#include "kernels/packed_layout.h"

// What the matrix kernel's launcher and its instantiations share.

namespace lockstep {

// The kernel's one parameter.
struct MatrixJob {
  CUtensorMap weight_map;
  CUtensorMap scale_map;  // FP8 only
  CUtensorMap x_map;      // a box is one block's share of a slab
  CUtensorMap out_map;    // a box is one warpgroup's buffer; only if `buffered`
  MatrixTiling tiling;
  MatrixMemory memory;
  Tensor out;
  const float* token_scales = nullptr;  // FP8 only
  uint64_t* keys = nullptr;  // kNominate only: [tokens, matrix_keys()], in place of `out`
  DType weight = {};
  Gating gating;
  bool gated = false;
  bool plain_gating = true;  // it is the default, which takes fewer instructions
  bool buffered = false;
  int units = 0;         // along the inputs
  int tile_outputs = 0;  // columns of `out`
  // Of bf16 and GGUF weights, whose box is half of a tile's rows.
  int box_bytes = 0;
  int unit_pieces = 0;  // rows of the box that make a unit
  int second_half = 0;  // rows of the weight from a tile's first half to its second
  // The copy engine is slow to fill in zeros, so no box of x reaches far past the last token. The
  // last tile overlaps the one before, and a lone tile's boxes leave the rest of a slab as it is.
  int last_corner = 0;   // the last tile's first token
  int share_tokens = 0;  // of a box
  int second_share = 0;  // the token at which a second block's box starts
  // In tiles of a whole cluster.
  int row_tiles = 0;
  int token_tiles = 0;
  int band_tiles = 0;  // token tiles that are finished together, so that their x stays in L2
  // Of a Matmul's groups. A cluster's tile lies within one.
  int group_outputs = 0;  // zero if there is only one
  int group_columns = 0;  // of x_map

  constexpr int group_of(int output) const {
    return group_outputs > 0 ? output / group_outputs : 0;
  }
};

// An FP8 unit is read as lines: for each 64 inputs one from each of its rows, and then one of
// scales. Its maps count words, so that one row of a box can hold many lines.
inline constexpr int kFp8LineBytes = 64;
inline constexpr int kFp8WordBytes = 8;
inline constexpr int kFp8UnitWords = PackedLayout(DType::kFP8).unit_bytes() / kFp8WordBytes;

struct MatrixKernel {
  void (*function)(MatrixJob) = nullptr;
  int tokens = 0;
  int least_rows = 0;
  int most_rows = 0;
  int copying_threads = 0;  // they follow the warpgroups that multiply
};

std::span<const MatrixKernel> fp8_matrix_kernels();
std::span<const MatrixKernel> bf16_matrix_kernels();  // which take GGUF's types too, unless tabled

// Quantises each of `groups` equal runs of x by itself. Fills `codes`, [tokens, groups *
// quantized_row_bytes()], in the FP8 kernel's order of columns, and `scales`: each group's from
// token_scales_offset(), and kMatrixMaxTokens more after the last.
cudaError_t enqueue_quantize_tokens(const Queue& queue, ConstTensor x, int groups, Tensor codes,
                                    float* scales);

}  // namespace lockstep
