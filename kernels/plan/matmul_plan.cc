#include "kernels/plan/matmul_plan.h"

#include <algorithm>
#include <bit>

#include "base/range.h"

namespace lockstep {
namespace {

// Up to here cuBLASLt is fast only by splitting K, which we may not let it do.
constexpr int kMostStreamTokens = 32;

StreamTiling tile_stream(const MatmulRequest& request, const GpuFacts& gpu) {
  const int tiles = ceil_div(std::min(request.tokens, kMostStreamTokens), kMmaTokens);
  StreamTiling tiling{.token_tiles = static_cast<int>(std::bit_ceil(static_cast<unsigned>(tiles)))};
  // Every block reads all the tokens, so wide blocks read less, while there are enough of them.
  const int row_tiles = ceil_div(request.shape.outputs, kMmaRows);
  while (tiling.warps < StreamTiling::kMaxWarps &&
         row_tiles >= tiling.warps * gpu.multiprocessors * 4 / 3) {
    tiling.warps *= 2;
  }
  // A deep ring lets more weights arrive while earlier kernels run. With more tokens it is better
  // to leave room for a second block.
  tiling.stages = tiling.token_tiles == 1 ? 6 : 4;
  while (tiling.shared_bytes() > gpu.block_shared_bytes) --tiling.stages;
  return tiling;
}

}  // namespace

MatmulPlan plan_matmul(const MatmulRequest& request, const GpuFacts& gpu) {
  if (!request.inputs_aligned) return {MatmulKernel::kGeneric};
  if (request.vendor_admitted && request.tokens > kMostStreamTokens) return {MatmulKernel::kVendor};
  if (request.shape.inputs % kSlabColumns != 0) return {MatmulKernel::kGeneric};
  return {MatmulKernel::kStream, tile_stream(request, gpu)};
}

std::vector<TokenBand> vendor_bands(int max_tokens) {
  std::vector<TokenBand> bands;
  for (int first = kMostStreamTokens + 1; first <= max_tokens; first = bands.back().last + 1) {
    // Bands end at 48, 64, 96, 128, 192 and so on.
    const int half = static_cast<int>(std::bit_floor(static_cast<unsigned>(first)) / 2);
    bands.push_back({first, std::min(round_up(first, half), max_tokens)});
  }
  return bands;
}

}  // namespace lockstep
