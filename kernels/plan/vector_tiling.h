#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "kernels/plan/gpu_facts.h"
#include "kernels/plan/matmul_tiles.h"

// The vector kernel: for few tokens, where reading the weights is all the cost.

namespace lockstep {

// The tensor-core step: 16 by 8 elements of the product, over 16 inputs.
inline constexpr int kMmaDepth = 16;

// The kernel takes inputs in multiples of a slab, and buffers them in chunks.
inline constexpr int kSlabColumns = 64;
inline constexpr int kChunkColumns = 256;

// A tile is `tokens` tokens by warps * units * 8 rows of the weight. `tokens` and `units` pick the
// instantiation.
struct VectorTiling {
  static constexpr int kMaxWarps = 8;
  static constexpr int kMaxStages = 32;

  int tokens = 8;
  int units = 1;
  int warps = 1;
  int stages = 3;    // chunks that a block buffers
  int resident = 1;  // blocks for each multiprocessor, which take the tiles in turn

  constexpr int rows() const { return warps * units * kUnitRows; }

  auto operator<=>(const VectorTiling&) const = default;
};

// Warps with one unit work in fours, with wgmma. An epilogue needs two rows in a thread.
constexpr bool takes_single_units(const MatmulShape& shape, const GpuFacts& gpu) {
  return gpu.code == GpuCode::kSm90a && shape.epilogue == Epilogue::kStore &&
         !is_tabled(shape.weight);
}

// Tabled types have instantiations of their own, so a pair cannot mix them with others.
constexpr bool has_one_family(const MatmulShape& shape) {
  return shape.paired_outputs == 0 || is_tabled(shape.weight) == is_tabled(shape.paired_weight);
}

// Tabled experts are bound by instructions, and more warps keep more of a scheduler's pipes busy.
// Only the shortest tile leaves them the registers.
constexpr int most_expert_warps(int tile_rows, bool tabled) {
  return tabled && tile_rows == 8 ? 16 : VectorTiling::kMaxWarps;
}

// A stage holds one chunk of the tokens, and then of `units` runs of the weight's rows.
struct VectorStage {
  int token_bytes = 0;
  int run_bytes = 0;
  int bytes = 0;
  int table_bytes = 0;  // of points, which all stages share
};

VectorStage vector_stage(const MatmulShape& shape, int tokens, const VectorTiling& tiling);

// The ring's barriers follow its stages, and the table follows them.
constexpr int vector_shared_bytes(const VectorStage& stage, int stages) {
  return stages * stage.bytes + 2 * VectorTiling::kMaxStages * 8 + stage.table_bytes;
}

// The tilings that run all of `shape` in one launch, its pair and epilogue included, the likely
// fastest first. None if the kernel cannot. Rows of x and of the weights must start on 16 bytes.
std::vector<VectorTiling> vector_tilings(const MatmulShape& shape, int tokens, const GpuFacts& gpu);

// For experts of that `shape`, in about `tiles` tiles of `tile_rows`. Warps always have two units,
// and a block is alone on its multiprocessor.
VectorTiling expert_vector_tiling(const MatmulShape& shape, int tokens, int tiles, int tile_rows,
                                  const GpuFacts& gpu);

int64_t vector_workspace_bytes(const MatmulShape& shape, int tokens);

}  // namespace lockstep
