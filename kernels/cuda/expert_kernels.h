#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/expert_ops.h"
#include "kernels/plan/expert_plan.h"

// The launchers of the kernels for experts. They take ops whose shapes have been checked.

namespace lockstep {

inline ExpertPlan plan_of(const ExpertBatch& batch, const GpuFacts& gpu) {
  return plan_experts(batch.choices.tokens, batch.choices.chosen, batch.experts, gpu);
}

// Raise the kernels' shared-memory limits, once per device.
cudaError_t configure_router(const GpuFacts& gpu);
cudaError_t configure_vector_experts(const GpuFacts& gpu);
cudaError_t configure_grouped_experts(const GpuFacts& gpu);

cudaError_t enqueue(const Queue& queue, const ChooseExperts& op);
cudaError_t enqueue(const Queue& queue, const CombineExperts& op);
cudaError_t enqueue(const Queue& queue, const CombineNorm& op);

cudaError_t enqueue_grouping(const Queue& queue, const GroupChoices& op, int tile_rows);

// Whether one kernel can do all of the op.
bool fuses(const Queue& queue, const RouteTokens& op);
cudaError_t enqueue(const Queue& queue, const RouteTokens& op);
// Whether two can, for a router that is too large for one.
bool fuses_wide(const Queue& queue, const RouteTokens& op);
cudaError_t enqueue_wide(const Queue& queue, const RouteTokens& op);

// The batch was grouped into tiles of `tile_rows`.
cudaError_t enqueue_vector(const Queue& queue, const ExpertsUp& op, int tile_rows);
cudaError_t enqueue_vector(const Queue& queue, const ExpertsDown& op, int tile_rows);
cudaError_t enqueue_grouped(const Queue& queue, const ExpertsUp& op, int tile_rows);
cudaError_t enqueue_grouped(const Queue& queue, const ExpertsDown& op, int tile_rows);

}  // namespace lockstep
