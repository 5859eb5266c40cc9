// Launches latent attention and its projections as latent_plan.h chooses.

#include <algorithm>

#include "kernels/cuda/latent_kernels.h"
#include "kernels/cuda/latent_planned.h"
#include "kernels/plan/latent_plan.h"

namespace lockstep {

cudaError_t enqueue(const Queue& queue, const AbsorbQueries& op) {
  return enqueue(
      queue, op,
      plan_projection(LatentProjection::kAbsorb, op.projections.shape, op.q.rows, queue.gpu));
}

cudaError_t enqueue(const Queue& queue, const LatentAttention& op) {
  const int context = op.pages.context;
  const int rows = op.selected ? std::min(context, op.shape.index.selected) : context;
  const LatentRequest request{op.shape, op.q.rows, rows, op.form, op.scratch.bytes};
  return enqueue(queue, op, plan_latent_attention(request, queue.gpu));
}

cudaError_t enqueue(const Queue& queue, const ExpandValues& op) {
  return enqueue(
      queue, op,
      plan_projection(LatentProjection::kExpand, op.projections.shape, op.x.rows, queue.gpu));
}

}  // namespace lockstep
