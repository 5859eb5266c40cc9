#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <vector>

#include "kernels/plan/gpu_facts.h"
#include "kernels/plan/matmul_tiles.h"

// The matrix kernel: wgmma on tiles that the copy engine brings. It needs GpuCode::kSm90a.

namespace lockstep {

// A block's tile of the product. `tokens` and `rows` pick the instantiation.
struct MatrixTiling {
  int tokens = 0;
  int rows = 0;     // of the weight: 64 for each warpgroup
  int cluster = 1;  // blocks with the same tokens, which share their copies of x
  int stages = 0;   // of x
  int weight_stages = 0;
  int token_cluster = 1;  // blocks with the same rows, which share their copies of the weight
  int out_buffers = 1;    // each holds one part of a tile on its way out
  int residents = 1;      // blocks on each multiprocessor

  auto operator<=>(const MatrixTiling&) const = default;
};

// Tabled types are for experts. Their rare dense matrices go to the vector kernel or cuBLASLt.
constexpr bool has_matrix_kernel(DType weight) {
  return weight == DType::kBF16 || (is_blocked(weight) && !is_tabled(weight));
}

// FP8 tensor cores have an arithmetic of their own, so where this holds no other kernel may run the
// shape. This one then takes any geometry and alignment, though not every pair or epilogue.
constexpr bool needs_matrix_kernel(DType weight, MatmulRole role, const GpuFacts& gpu) {
  return weight == DType::kFP8 && role != MatmulRole::kRouter && gpu.code == GpuCode::kSm90a;
}

// As vector_tilings(). Each runs any number of tokens.
std::vector<MatrixTiling> matrix_tilings(const MatmulShape& shape, int tokens, const GpuFacts& gpu);

// All that those are picked from.
std::vector<MatrixTiling> every_matrix_tiling(const MatmulShape& shape, int tokens,
                                              const GpuFacts& gpu);

// For kNominate, each warp leaves the best of its 16 rows for each token.
constexpr int matrix_keys(int outputs) { return ceil_div(outputs, 16); }

// The workspace holds those, and then FP8's tokens.
constexpr int64_t matrix_key_bytes(const MatmulShape& shape, int tokens) {
  if (shape.epilogue != Epilogue::kNominate) return 0;
  return round_up(int64_t{tokens} * matrix_keys(shape.outputs) * 8, 256);
}

int64_t matrix_workspace_bytes(const MatmulShape& shape, int tokens);

// What follows is shared with the kernel.

inline constexpr int kMatrixGroupRows = 64;
inline constexpr int kMatrixSlabBytes = 128;  // of a row
inline constexpr int kMatrixMaxTokens = 256;  // of a tile
inline constexpr int kMatrixMaxStages = 16;
inline constexpr int kMatrixBarrierBytes = kMatrixMaxStages * 16;  // of each ring

// A wide tile leaves in two parts, so that its buffer can be smaller.
constexpr int matrix_parts(int tile_tokens) { return tile_tokens > 128 ? 2 : 1; }

// Slabs in a stage of x. Few tokens take several, to spend less time at barriers.
constexpr int matrix_x_slabs(int tile_tokens, DType weight) {
  return std::clamp(128 / tile_tokens, 1, weight == DType::kFP8 ? 2 : 4);
}

// Inputs in a stage of the weight. GGUF's types come in whole units of the packed layout.
constexpr int matrix_weight_depth(int tile_tokens, DType weight) {
  if (weight == DType::kFP8) return matrix_x_slabs(tile_tokens, weight) * kMatrixSlabBytes;
  return is_blocked(weight) ? 256 : tile_tokens > 128 ? 64 : 128;
}

// A block's shared memory, in bytes. The stages of x come first.
struct MatrixMemory {
  int x_stage = 0;
  int out_start = 0;
  int out_buffer = 0;  // of one warpgroup
  int weight_start = 0;
  int weight_stage = 0;
  int barriers_start = 0;
  int total = 0;
};

MatrixMemory matrix_memory(const MatmulShape& shape, const MatrixTiling& tiling);

// For FP8 the workspace holds each token's codes, in rows of this many for each group, and then the
// scales.
constexpr int quantized_row_bytes(int inputs) { return round_up(inputs, 512); }

// Where a group's scales start among those. They are read in pairs.
constexpr int token_scales_offset(int tokens, int group) { return group * round_up(tokens, 2); }

}  // namespace lockstep
