#include "kernels/plan/index_tiling.h"

namespace lockstep {

IndexForm nearest_index_form(int heads, int head_dim, int longest_run, const GpuFacts& gpu) {
  IndexForm form{heads <= 32 ? 32 : kIndexWarpHeads, head_dim <= 64 ? 64 : kIndexWidth};
  // Up to two teams, mma.sync keeps up with device memory.
  form.warpgroups = gpu.code == GpuCode::kSm90a && form.width == kIndexWidth &&
                    longest_run > 2 * form.warp_tokens();
  return form;
}

int index_blocks(int tokens, int context, const GpuFacts& gpu) {
  const int64_t tiles = tokens * ceil_div(int64_t{context}, kIndexTileRows);
  return static_cast<int>(std::min<int64_t>(tiles, gpu.multiprocessors));
}

SelectPlan plan_select(int rows, int columns, int64_t scratch_bytes, const GpuFacts& gpu) {
  const SelectLevel row{.size = columns};
  if (row.is_top()) return {.rows = rows};
  SelectLevel top = row;
  while (!top.is_top()) top = top.above();
  const int64_t fit = scratch_bytes / (top.end * int64_t{sizeof(float)});
  if (fit == 0) return {.row_floats = top.end};
  const int together = static_cast<int>(ceil_div(rows, ceil_div(int64_t{rows}, fit)));
  const int useful = ceil_div(row.above().size, kMaximaThreads * kMaximaPerThread);
  return {top.end, together,
          std::clamp(gpu.multiprocessors * kResidentMaximaBlocks / together, 1, useful)};
}

}  // namespace lockstep
