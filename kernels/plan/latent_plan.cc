#include "kernels/plan/latent_plan.h"

#include <algorithm>

#include "base/check.h"
#include "kernels/plan/shared_memory.h"

namespace lockstep {
namespace {

// Cycles of one multiprocessor, counted from instructions and shared-memory traffic. None has been
// measured.
constexpr int tile_cycles(int tile_heads) {
  if (tile_heads == kLatentGroupHeads) return 4700;
  return tile_heads == kLatentHeadGroup ? 2900 : 4600;
}
constexpr int kTaskCycles = 4000;  // to look up slots, await a first tile and store results
constexpr int kMergeCycles = 3500;
constexpr int kStateBytesPerCycle = 1250;  // for the whole card, written and read back

bool is_full_size(const LatentShape& shape) { return shape.latent == 512 && shape.rotary == 64; }
bool is_tiny(const LatentShape& shape) { return shape.latent == 128 && shape.rotary == 32; }

// 0 if not even one fits.
int stages_of(const LatentShape& shape, int tile_heads, const GpuFacts& gpu) {
  for (const int stages : {2, 1}) {
    const LatentBlockMemory memory{shape.row(), tile_heads, stages};
    if (memory.bytes() <= gpu.block_shared_bytes) return stages;
  }
  return 0;
}

bool has_kernel(const LatentShape& shape, int tile_heads, const GpuFacts& gpu) {
  if (tile_heads == kLatentHeadGroup) return true;
  if (shape.latent != 512 || shape.heads <= tile_heads / 2) return false;
  return tile_heads < kLatentGroupHeads || gpu.code == GpuCode::kSm90a;
}

// Of one part of every token.
int64_t state_bytes(const LatentRequest& request) {
  return int64_t{request.tokens} * request.shape.heads * latent_state_floats(request.shape.latent) *
         4;
}

int64_t tasks_of_each_part(const LatentRequest& request, int tile_heads) {
  return int64_t{request.tokens} * ceil_div(request.shape.heads, tile_heads);
}

// The time of the first block, which has the most work.
int64_t cycles_of(const LatentPlan& plan, const LatentRequest& request) {
  const LatentParts parts(std::min(request.rows, request.likely_rows), plan.parts,
                          request.halvings);
  const auto part_cycles = [&](int part) {
    const int tiles = ceil_div(parts.end(part) - parts.begin(part), kLatentTile);
    // With one stage, a tile's copy takes about as long again.
    return kTaskCycles + tiles * tile_cycles(plan.tile_heads) * (plan.stages == 1 ? 2 : 1);
  };
  const int64_t tasks = tasks_of_each_part(request, plan.tile_heads);
  const int64_t first_turns = ceil_div(tasks, plan.blocks);
  if (parts.count() == 1) return first_turns * part_cycles(0);
  const int64_t later_turns = ceil_div(tasks * parts.count(), plan.blocks) - first_turns;
  return first_turns * part_cycles(0) + later_turns * part_cycles(1) + kMergeCycles +
         parts.count() * state_bytes(request) / kStateBytesPerCycle;
}

int projection_bytes(LatentProjection projection, const LatentShape& shape, int tile_tokens) {
  const int weight_rows = projection == LatentProjection::kAbsorb
                              ? shape.plain
                              : ceil_div(shape.latent, kPanelColumns) * kExpandedOutputs;
  return (weight_rows + projection_stages(tile_tokens) * tile_tokens) * kPanelRowBytes;
}

}  // namespace

Status check_latent_shape(const LatentShape& shape, const GpuFacts& gpu) {
  if (!is_full_size(shape) && !is_tiny(shape)) {
    return invalid(
        "kv_lora_rank is {} and qk_rope_head_dim is {}; the CUDA kernels take 512 and 64, or 128 "
        "and 32",
        shape.latent, shape.rotary);
  }
  for (const auto& [name, size] :
       {std::pair{"qk_nope_head_dim", shape.plain}, std::pair{"v_head_dim", shape.value}}) {
    if (size <= 0 || size % 16 != 0) {
      return invalid("{} is {}; the CUDA kernels take multiples of 16", name, size);
    }
  }
  const int needed =
      std::max({LatentBlockMemory{shape.row(), kLatentHeadGroup, 1}.bytes(),
                projection_bytes(LatentProjection::kAbsorb, shape, kFewProjectedTokens),
                projection_bytes(LatentProjection::kExpand, shape, kFewProjectedTokens)});
  if (needed > gpu.block_shared_bytes) {
    return invalid(
        "latent attention with kv_lora_rank {} and qk_nope_head_dim {} needs {} bytes of shared "
        "memory, and this GPU has {}",
        shape.latent, shape.plain, needed, gpu.block_shared_bytes);
  }
  return {};
}

std::vector<LatentPlan> latent_plans(const LatentRequest& request, const GpuFacts& gpu) {
  LS_CHECK(request.shape.latent == 512 || request.shape.latent == 128);
  std::vector<LatentPlan> plans;
  for (const int tile_heads : {kLatentGroupHeads, 2 * kLatentHeadGroup, kLatentHeadGroup}) {
    const int stages = stages_of(request.shape, tile_heads, gpu);
    if (stages == 0 || !has_kernel(request.shape, tile_heads, gpu)) continue;
    const int64_t room =
        request.scratch_bytes - first_state_byte({tile_heads, stages, 1, gpu.multiprocessors});
    if (room < 0) continue;
    const auto add = [&](int64_t parts) {
      const int64_t tasks = parts * tasks_of_each_part(request, tile_heads);
      plans.push_back({tile_heads, stages, static_cast<int>(parts),
                       static_cast<int>(std::min<int64_t>(tasks, gpu.multiprocessors))});
    };
    const int64_t parts = std::min<int64_t>(room / state_bytes(request),
                                            count_latent_segments(request.rows, request.halvings));
    if (request.form != LatentForm::kStaged || parts < 2) add(1);
    if (request.form != LatentForm::kFused && parts >= 2) add(parts);
  }
  LS_CHECK(!plans.empty());
  std::ranges::stable_sort(plans, {}, [&](const LatentPlan& plan) {
    return std::pair{request.form == LatentForm::kStaged && plan.parts == 1,
                     cycles_of(plan, request)};
  });
  return plans;
}

std::string name_of(const LatentPlan& plan) {
  const char* const kernel = plan.tile_heads == kLatentGroupHeads ? "wgmma" : "mma";
  return plan.parts == 1 ? fmt::format("fused-{}/{}", kernel, plan.tile_heads)
                         : fmt::format("staged-{}/{}x{}", kernel, plan.tile_heads, plan.parts);
}

ProjectionPlan plan_projection(LatentProjection projection, const LatentShape& shape, int tokens,
                               const GpuFacts& gpu) {
  const int slabs = projection == LatentProjection::kAbsorb
                        ? ceil_div(shape.latent, kAbsorbedOutputs)
                        : ceil_div(shape.value, kExpandedOutputs);
  const bool many =
      tokens > 2 * kFewProjectedTokens &&
      projection_bytes(projection, shape, kManyProjectedTokens) <= gpu.block_shared_bytes;
  const int tile_tokens = many ? kManyProjectedTokens : kFewProjectedTokens;
  const int shared_bytes = projection_bytes(projection, shape, tile_tokens);
  // Each run widens the weights again, so there are only as many as fill the card once.
  const int resident = shared_bytes <= shared_bytes_each(gpu, 2) ? 2 : 1;
  const int runs = std::max(1, resident * gpu.multiprocessors / (slabs * shape.heads));
  return {slabs, tile_tokens, round_up(ceil_div(tokens, runs), tile_tokens), shared_bytes};
}

std::string name_of(const ProjectionPlan& plan) { return fmt::format("mma/{}", plan.tile_tokens); }

}  // namespace lockstep
