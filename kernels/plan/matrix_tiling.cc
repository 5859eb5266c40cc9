#include "kernels/plan/matrix_tiling.h"

#include <span>

namespace lockstep {
namespace {

constexpr int kUnitRows = 8;
constexpr int kUnitColumns = 256;
constexpr size_t kMostCandidates = 5;

struct Tile {
  int tokens;
  int rows;
};

constexpr Tile kFp8Tiles[] = {{16, 64},  {16, 128}, {32, 64},   {32, 128},  {64, 64},
                              {64, 128}, {128, 64}, {128, 128}, {128, 192}, {256, 128}};
constexpr Tile kBf16Tiles[] = {{32, 64},  {32, 128},  {64, 64},  {64, 128},
                               {128, 64}, {128, 128}, {256, 128}};

bool is_supported(const MatmulShape& shape, const GpuFacts& gpu) {
  if (gpu.code != GpuCode::kSm90a || shape.paired_outputs > 0) return false;
  if (shape.weight != DType::kBF16 && !is_blocked(shape.weight)) return false;
  if (shape.weight == DType::kFP8 && !needs_matrix_kernel(shape.weight, shape.role, gpu)) {
    return false;
  }
  if (input_segments(shape) > 1 || shape.epilogue == Epilogue::kNominate) return false;
  // The rows of `up` must start a unit.
  return shape.epilogue == Epilogue::kStore ||
         (shape.out == DType::kBF16 && shape.outputs % (2 * kUnitRows) == 0);
}

// Grows whichever ring holds fewer inputs, while it fits.
bool add_stages(const MatmulShape& shape, const GpuFacts& gpu, MatrixTiling& tiling) {
  const int limit = (gpu.block_shared_bytes + 1024) / tiling.residents - 1024;
  const int x_depth =
      matrix_x_slabs(tiling.tokens, shape.weight) * (shape.weight == DType::kFP8 ? 128 : 64);
  const int weight_depth =
      is_blocked(shape.weight) ? kUnitColumns : matrix_weight_slabs(tiling.tokens) * 64;
  const auto grow = [&](int& stages) {
    ++stages;
    if (stages <= kMatrixMaxStages && matrix_memory(shape, tiling).total <= limit) return true;
    --stages;
    return false;
  };
  tiling.stages = tiling.weight_stages = 2;
  if (matrix_memory(shape, tiling).total > limit) return false;
  while (tiling.stages * x_depth < tiling.weight_stages * weight_depth
             ? grow(tiling.stages) || grow(tiling.weight_stages)
             : grow(tiling.weight_stages) || grow(tiling.stages)) {
  }
  return true;
}

double cost(const MatmulShape& shape, int tokens, const GpuFacts& gpu, const MatrixTiling& tiling) {
  const int tiles = ceil_div(tokens, tiling.tokens) *
                    round_up(ceil_div(shape.outputs, tiling.rows), tiling.cluster);
  return ceil_div(tiles, gpu.multiprocessors) * (tiling.tokens + 48.0) * (tiling.rows + 32);
}

}  // namespace

MatrixMemory matrix_memory(const MatmulShape& shape, const MatrixTiling& tiling) {
  MatrixMemory memory;
  memory.x_stage = matrix_x_slabs(tiling.tokens, shape.weight) * tiling.tokens * kMatrixSlabBytes;
  memory.out_start = tiling.stages * memory.x_stage;
  memory.out_buffer = tiling.tokens / matrix_parts(tiling.tokens) * kMatrixGroupRows *
                      (shape.epilogue == Epilogue::kSwiGlu ? 1 : 2);
  memory.weight_start =
      memory.out_start + tiling.rows / kMatrixGroupRows * tiling.out_buffers * memory.out_buffer;
  const int row_bytes = is_blocked(shape.weight)
                            ? static_cast<int>(bytes_of(shape.weight, kUnitColumns))
                            : matrix_weight_slabs(tiling.tokens) * kMatrixSlabBytes;
  memory.weight_half = round_up(tiling.rows / 2 * row_bytes, 128);
  memory.barriers_start = memory.weight_start + tiling.weight_stages * 2 * memory.weight_half;
  memory.total = memory.barriers_start + 2 * kMatrixBarrierBytes;
  return memory;
}

std::vector<MatrixTiling> matrix_tilings(const MatmulShape& shape, int tokens,
                                         const GpuFacts& gpu) {
  std::vector<MatrixTiling> tilings;
  if (!is_supported(shape, gpu)) return tilings;
  for (const Tile tile : shape.weight == DType::kFP8 ? std::span<const Tile>(kFp8Tiles)
                                                     : std::span<const Tile>(kBf16Tiles)) {
    MatrixTiling tiling{.tokens = tile.tokens, .rows = tile.rows};
    tiling.cluster = tile.tokens >= 128 ? 2 : 1;
    if (add_stages(shape, gpu, tiling)) tilings.push_back(tiling);
  }
  std::ranges::stable_sort(
      tilings, {}, [&](const MatrixTiling& tiling) { return cost(shape, tokens, gpu, tiling); });
  tilings.resize(std::min(tilings.size(), kMostCandidates));
  return tilings;
}

int64_t matrix_workspace_bytes(const MatmulShape& shape, int tokens) {
  if (shape.weight != DType::kFP8) return 0;
  // A tile reads a scale for each of its tokens, even past the last.
  return int64_t{tokens} * quantized_row_bytes(shape.inputs) +
         int64_t{tokens + kMatrixMaxTokens} * size_of(DType::kF32);
}

}  // namespace lockstep
