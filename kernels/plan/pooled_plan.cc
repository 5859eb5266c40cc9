#include "kernels/plan/pooled_plan.h"

#include <algorithm>
#include <bit>

#include "kernels/plan/index_plan.h"
#include "kernels/plan/pooled_tiling.h"

namespace lockstep {
namespace {

// A graph's bound is the model's whole context, which few sequences reach.
constexpr int kLikelyContext = 32768;

}  // namespace

Status check_pooled_shape(const PooledShape& shape, const GpuFacts& gpu) {
  if (shape.head_dim != kWidestPooledRow && shape.head_dim != 128) {
    return invalid("head_dim is {}; the CUDA kernels take {} or 128", shape.head_dim,
                   kWidestPooledRow);
  }
  if (shape.rotary < 1 || shape.rotary % kPooledRotaryStep != 0 ||
      shape.rotary > kWidestPooledRotary) {
    return invalid("qk_rope_head_dim is {}; the CUDA kernels take multiples of {} up to {}",
                   shape.rotary, kPooledRotaryStep, kWidestPooledRotary);
  }
  if (shape.rate != 0 &&
      (!std::has_single_bit(static_cast<unsigned>(shape.rate)) || shape.rate > kHighestPoolRate)) {
    return invalid("a compress rate is {}; the CUDA kernels take powers of two up to {}",
                   shape.rate, kHighestPoolRate);
  }
  const int needed = LatentBlockMemory{shape.head_dim, kLatentHeadGroup, 1}.bytes();
  if (needed > gpu.block_shared_bytes) {
    return invalid(
        "attention with head_dim {} needs {} bytes of shared memory, and this GPU has {}",
        shape.head_dim, needed, gpu.block_shared_bytes);
  }
  if (shape.index.heads > 0) LS_TRY(choose_index(shape.index, gpu));
  return {};
}

LatentRequest pooled_request(const PooledShape& shape, int tokens, int context, bool listed) {
  return {.shape = {.heads = shape.heads, .latent = shape.head_dim},
          .tokens = tokens,
          .rows = shape.rows_at(context - 1, listed),
          .likely_rows = shape.rows_at(kLikelyContext - 1, listed),
          .halvings = kPooledSegmentHalvings};
}

}  // namespace lockstep
