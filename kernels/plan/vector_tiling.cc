#include "kernels/plan/vector_tiling.h"

#include <algorithm>

#include "kernels/packed_layout.h"
#include "kernels/plan/shared_memory.h"

namespace lockstep {
namespace {

bool takes(const MatmulShape& shape) {
  const auto held = [](DType type) { return type == DType::kBF16 || is_blocked(type); };
  const bool paired = shape.paired_outputs > 0;
  if (shape.inputs % kSlabColumns != 0 || !held(shape.weight) || !has_one_family(shape))
    return false;
  if (shape.epilogue == Epilogue::kStore) return !paired || held(shape.paired_weight);
  if (paired || input_segments(shape) > 1) return false;
  return shape.epilogue == Epilogue::kNominate ||
         (shape.out == DType::kBF16 && shape.outputs % (2 * kUnitRows) == 0);
}

int fitting_stages(const VectorStage& stage, int blocks, const GpuFacts& gpu) {
  return (shared_bytes_each(gpu, blocks) - vector_shared_bytes(stage, 0)) / stage.bytes;
}

// As many stages as are wanted and fit. Two blocks of one launch on a multiprocessor, while another
// has none, halve its speed, so a block that should be alone takes over half of the memory. It
// takes little more, so that it can start loading while the small kernels before it still run.
int choose_stages(const VectorStage& stage, const VectorTiling& tiling, const GpuFacts& gpu) {
  const int wanted = std::max(fitting_stages(stage, 2, gpu) + 1, tiling.tokens > 8 ? 8 : 4);
  return std::min({wanted, fitting_stages(stage, tiling.resident, gpu), VectorTiling::kMaxStages});
}

}  // namespace

VectorStage vector_stage(const MatmulShape& shape, int tokens, const VectorTiling& tiling) {
  constexpr int kSwizzleBytes = 1024;  // where a bf16 tile may start
  constexpr int kCopyBytes = 128;      // and a packed one
  const auto run_bytes = [&](DType type) {
    return static_cast<int>(bytes_of(type, kChunkColumns)) * kUnitRows * tiling.warps;
  };
  VectorStage stage;
  stage.token_bytes = round_up(std::min(tokens, tiling.tokens) * kChunkColumns * 2, kSwizzleBytes);
  stage.run_bytes = round_up(run_bytes(shape.weight), kCopyBytes);
  stage.table_bytes = point_table_bytes(shape.weight);
  if (shape.paired_outputs > 0) {
    stage.table_bytes = std::max(stage.table_bytes, point_table_bytes(shape.paired_weight));
    stage.run_bytes =
        std::max(stage.run_bytes, round_up(run_bytes(shape.paired_weight), kCopyBytes));
  }
  stage.bytes = round_up(stage.token_bytes + tiling.units * stage.run_bytes, kSwizzleBytes);
  return stage;
}

std::vector<VectorTiling> vector_tilings(const MatmulShape& shape, int tokens,
                                         const GpuFacts& gpu) {
  std::vector<VectorTiling> tilings;
  if (!takes(shape)) return tilings;
  const auto offer = [&](int units, int warps, int resident = 1) {
    if (units == 1 && !takes_single_units(shape, gpu)) return;
    VectorTiling tiling{tokens <= 8 ? 8 : tokens <= 16 ? 16 : 32, units, warps, 0, resident};
    if (!tiles_fit_groups(shape, tiling.rows())) return;
    tiling.stages = choose_stages(vector_stage(shape, tokens, tiling), tiling, gpu);
    if (tiling.stages > resident && std::ranges::count(tilings, tiling) == 0) {
      tilings.push_back(tiling);
    }
  };
  // For each multiprocessor, which has four schedulers.
  const int units =
      ceil_div(ceil_div(shape.outputs + shape.paired_outputs, kUnitRows) * input_segments(shape),
               gpu.multiprocessors);
  const int pairs = ceil_div(units, 2);
  const int turns = ceil_div(pairs, VectorTiling::kMaxWarps);
  const int balanced = ceil_div(pairs, turns);
  const bool blocked = is_blocked(shape.weight);
  if (units <= 4) offer(1, 4);
  if (units <= 8 && tokens > 8) offer(1, 8);
  if (units <= 8 && blocked) offer(2, 4);
  if (turns > 1 && blocked && !is_tabled(shape.weight) && tokens <= 8) offer(2, balanced, 2);
  offer(2, balanced);
  offer(2, 4);
  if (tilings.empty()) offer(2, 1);
  return tilings;
}

VectorTiling expert_vector_tiling(const MatmulShape& shape, int tokens, int tiles, int tile_rows,
                                  const GpuFacts& gpu) {
  // Experts cannot be fetched ahead, and the more is asked for at once, the later the first chunk
  // comes. That matters where dequantising has to catch up.
  constexpr int kPromptBytes = 80 << 10;
  const bool prompt = is_blocked(shape.weight) && tile_rows == 8;
  // In warps' worth, for the busiest multiprocessor.
  const auto work = [&](int warps) {
    const int64_t jobs = int64_t{tiles} * ceil_div(shape.outputs, 2 * kUnitRows * warps);
    return ceil_div(jobs, gpu.multiprocessors) * warps;
  };
  VectorTiling best;
  // Where instructions are the bound, the four schedulers must have as many warps each.
  const bool tabled = is_tabled(shape.weight);
  const int step = tabled ? 4 : 1;
  int64_t least = work(step);
  for (int warps = step; warps <= most_expert_warps(tile_rows, tabled); warps += step) {
    VectorTiling tiling{tile_rows, 2, warps};
    const VectorStage stage = vector_stage(shape, tokens, tiling);
    const int fitting = std::min(fitting_stages(stage, 1, gpu), VectorTiling::kMaxStages);
    if (warps > step && fitting < 3) break;
    tiling.stages =
        prompt ? std::min(std::max(3, ceil_div(kPromptBytes, stage.bytes)), fitting) : fitting;
    // More warps hide more latency, which is worth a sixteenth more work.
    least = std::min(least, work(warps));
    if (16 * work(warps) <= 17 * least) best = tiling;
  }
  return best;
}

int64_t vector_workspace_bytes(const MatmulShape& shape, int tokens) {
  if (shape.epilogue == Epilogue::kNominate) {
    // A key from each warp of each tile, the last of which may reach past the weight.
    const int keys = ceil_div(shape.outputs, 2 * kUnitRows) + VectorTiling::kMaxWarps;
    return int64_t{tokens} * keys * 8;
  }
  const int segments = input_segments(shape);
  return segments > 1 ? int64_t{segments} * tokens * shape.outputs * 4 : 0;
}

}  // namespace lockstep
