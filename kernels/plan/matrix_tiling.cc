#include "kernels/plan/matrix_tiling.h"

#include <cmath>
#include <optional>
#include <span>

#include "kernels/packed_layout.h"
#include "kernels/plan/shared_memory.h"

namespace lockstep {
namespace {

constexpr size_t kMostCandidates = 4;

// `time` is what a tile takes for 4,096 inputs when its copies keep up: microseconds, fitted to
// timings of Llama-3.1-8B's shapes on Hopper. Only the order of the estimates matters.
struct Tile {
  int tokens;
  int rows;
  double time;
};

constexpr Tile kFp8Tiles[] = {{16, 64, 3.2},    {16, 128, 3.8},   {32, 64, 3.6},
                              {32, 128, 6.0},   {64, 64, 4.0},    {64, 128, 7.3},
                              {96, 128, 10.0},  {128, 128, 11.9}, {128, 192, 17.3},
                              {160, 128, 14.0}, {192, 128, 16.9}, {256, 128, 22.2}};
constexpr Tile kGgufTiles[] = {{32, 64, 10.4},   {32, 128, 16.2}, {64, 64, 12.0},
                               {64, 128, 20.0},  {128, 64, 15.2}, {128, 128, 26.4},
                               {192, 128, 32.4}, {256, 128, 40.5}};
constexpr Tile kBf16Tiles[] = {{32, 64, 5.3},    {32, 128, 8.8},  {64, 64, 6.4},
                               {64, 128, 11.7},  {128, 64, 11.3}, {128, 128, 18.9},
                               {192, 128, 26.9}, {256, 128, 36.9}};

std::span<const Tile> tiles_of(DType weight) {
  if (weight == DType::kFP8) return kFp8Tiles;
  if (weight == DType::kBF16) return kBf16Tiles;
  return kGgufTiles;
}

bool is_supported(const MatmulShape& shape, const GpuFacts& gpu) {
  if (gpu.code != GpuCode::kSm90a || shape.paired_outputs > 0) return false;
  if (!has_matrix_kernel(shape.weight)) return false;
  if (shape.weight == DType::kFP8 && !needs_matrix_kernel(shape.weight, shape.role, gpu)) {
    return false;
  }
  if (input_segments(shape) > 1) return false;
  // The rows of `up` must start a unit.
  return shape.epilogue != Epilogue::kSwiGlu ||
         (shape.out == DType::kBF16 && shape.outputs % (2 * kUnitRows) == 0);
}

// Grows whichever ring holds fewer inputs, while it fits.
bool add_stages(const MatmulShape& shape, const GpuFacts& gpu, MatrixTiling& tiling) {
  const int limit = shared_bytes_each(gpu, tiling.residents);
  const int x_depth =
      matrix_x_slabs(tiling.tokens, shape.weight) * (shape.weight == DType::kFP8 ? 128 : 64);
  const int weight_depth = matrix_weight_depth(tiling.tokens, shape.weight);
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

int64_t count_tiles(const MatmulShape& shape, int tokens, const MatrixTiling& tiling) {
  return int64_t{round_up(ceil_div(tokens, tiling.tokens), tiling.token_cluster)} *
         round_up(ceil_div(shape.outputs, tiling.rows), tiling.cluster);
}

struct Estimate {
  MatrixTiling tiling;
  double time = 0;
};

// A smooth maximum of the waves of tiles and the traffic from L2, which binds about as often.
double estimate_time(const MatmulShape& shape, int tokens, const GpuFacts& gpu, const Tile& tile,
                     const MatrixTiling& tiling) {
  constexpr double kClusterStart = 0.2;
  const bool fp8 = shape.weight == DType::kFP8;
  const int64_t tiles = count_tiles(shape, tokens, tiling);
  const auto waves = static_cast<double>(ceil_div(tiles, gpu.multiprocessors));
  const double multiplying = waves * tile.time * shape.inputs / 4096;

  const double bytes_per_microsecond = fp8 ? 7e6 : 8e6;
  const auto x_row = static_cast<double>(bytes_of(fp8 ? DType::kE4M3 : DType::kBF16, shape.inputs));
  const auto weight_row = static_cast<double>(bytes_of(shape.weight, shape.inputs));
  const double tile_bytes = x_row * std::min(tokens, tile.tokens) / tiling.cluster +
                            weight_row * tile.rows / tiling.token_cluster;
  const double copying = static_cast<double>(tiles) * tile_bytes / bytes_per_microsecond;
  return std::pow(std::pow(multiplying, 4) + std::pow(copying, 4), 0.25) +
         (tiling.cluster * tiling.token_cluster > 1 ? kClusterStart : 0);
}

// Clusters of four would leave some of the multiprocessors without work.
std::vector<MatrixTiling> clusterings(const MatmulShape& shape, const Tile& tile) {
  std::vector<MatrixTiling> all;
  for (const auto& [cluster, token_cluster] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
    if (cluster > 1 && tile.tokens < 32) continue;  // too little x to be worth sharing
    if (!tiles_fit_groups(shape, tile.rows * cluster)) continue;
    all.push_back({.tokens = tile.tokens,
                   .rows = tile.rows,
                   .cluster = cluster,
                   .token_cluster = token_cluster});
  }
  return all;
}

// Adds the buffers. False if they do not fit.
bool complete(const MatmulShape& shape, int tokens, const GpuFacts& gpu, MatrixTiling& tiling) {
  // FP8's tiles are over soonest, and lose most by waiting for a buffer.
  const bool fp8 = shape.weight == DType::kFP8;
  if (fp8 && shape.epilogue == Epilogue::kStore) tiling.out_buffers = matrix_parts(tiling.tokens);
  // One warpgroup cannot dequantise as fast as a multiprocessor could.
  if (is_blocked(shape.weight) && !fp8 && tiling.rows == kMatrixGroupRows &&
      count_tiles(shape, tokens, tiling) > gpu.multiprocessors) {
    tiling.residents = 2;
  }
  return add_stages(shape, gpu, tiling);
}

std::optional<Estimate> best_tiling(const MatmulShape& shape, int tokens, const GpuFacts& gpu,
                                    const Tile& tile) {
  Estimate best;
  for (const MatrixTiling& tiling : clusterings(shape, tile)) {
    const double time = estimate_time(shape, tokens, gpu, tile, tiling);
    if (best.tiling.tokens == 0 || time < best.time) best = {tiling, time};
  }
  if (best.tiling.tokens == 0 || !complete(shape, tokens, gpu, best.tiling)) return std::nullopt;
  return best;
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
  // Each half of the rows is a copy of its own. FP8 always brings both of a unit's scales.
  const int depth = matrix_weight_depth(tiling.tokens, shape.weight);
  const int row_bytes = shape.weight == DType::kFP8
                            ? depth + 2 * size_of(DType::kF32)
                            : static_cast<int>(bytes_of(shape.weight, depth));
  memory.weight_stage = 2 * round_up(tiling.rows / 2 * row_bytes, 128);
  memory.barriers_start = memory.weight_start + tiling.weight_stages * memory.weight_stage;
  memory.total = memory.barriers_start + 2 * kMatrixBarrierBytes;
  return memory;
}

std::vector<MatrixTiling> matrix_tilings(const MatmulShape& shape, int tokens,
                                         const GpuFacts& gpu) {
  if (!is_supported(shape, gpu)) return {};
  std::vector<Estimate> estimates;
  for (const Tile& tile : tiles_of(shape.weight)) {
    if (const auto best = best_tiling(shape, tokens, gpu, tile)) estimates.push_back(*best);
  }
  std::ranges::stable_sort(estimates, {}, &Estimate::time);
  std::vector<MatrixTiling> tilings;
  for (const Estimate& estimate : estimates) {
    if (tilings.size() < kMostCandidates) tilings.push_back(estimate.tiling);
  }
  return tilings;
}

std::vector<MatrixTiling> every_matrix_tiling(const MatmulShape& shape, int tokens,
                                              const GpuFacts& gpu) {
  if (!is_supported(shape, gpu)) return {};
  std::vector<MatrixTiling> tilings;
  for (const Tile& tile : tiles_of(shape.weight)) {
    for (MatrixTiling& tiling : clusterings(shape, tile)) {
      if (complete(shape, tokens, gpu, tiling)) tilings.push_back(tiling);
    }
  }
  return tilings;
}

int64_t matrix_workspace_bytes(const MatmulShape& shape, int tokens) {
  const int64_t keys = matrix_key_bytes(shape, tokens);
  if (shape.weight != DType::kFP8) return keys;
  // A tile reads a scale for each of its tokens, even past the last.
  const int64_t scales = token_scales_offset(tokens, shape.groups - 1) + tokens + kMatrixMaxTokens;
  return keys + int64_t{tokens} * shape.groups * quantized_row_bytes(shape.inputs) +
         scales * size_of(DType::kF32);
}

}  // namespace lockstep
