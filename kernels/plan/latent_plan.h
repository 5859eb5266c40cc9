#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/error.h"
#include "kernels/plan/gpu_facts.h"
#include "kernels/plan/latent_shape.h"
#include "kernels/plan/latent_tiling.h"

// How a GPU runs LatentAttention and the projections around it. Every plan gives the same bits.

namespace lockstep {

// Refuses, by name, a geometry that has no kernel or does not fit the card. The rest of this file
// takes only what this admits. The indexer's geometry is index_plan.h's concern.
Status check_latent_shape(const LatentShape& shape, const GpuFacts& gpu);

struct LatentRequest {
  LatentShape shape;
  int tokens = 0;
  int rows = 0;  // the most that a token may attend to
  LatentForm form = LatentForm::kPlanned;
  int64_t scratch_bytes = 64 << 20;
  int likely_rows =
      8192;          // a graph's bound is the model's whole context, which few sequences reach
  int halvings = 0;  // of latent_segments.h
};

// Every plan that can run the request, the one expected to be fastest first. The staged form has
// one part too, if there is one segment or no room for two states of each token.
std::vector<LatentPlan> latent_plans(const LatentRequest& request, const GpuFacts& gpu);

inline LatentPlan plan_latent_attention(const LatentRequest& request, const GpuFacts& gpu) {
  return latent_plans(request, gpu).front();
}

// Such as "fused-wgmma/64", or "staged-mma/16x8" for eight parts.
std::string name_of(const LatentPlan& plan);

enum class LatentProjection : uint8_t { kAbsorb, kExpand };

ProjectionPlan plan_projection(LatentProjection projection, const LatentShape& shape, int tokens,
                               const GpuFacts& gpu);

// Such as "mma/16".
std::string name_of(const ProjectionPlan& plan);

}  // namespace lockstep
