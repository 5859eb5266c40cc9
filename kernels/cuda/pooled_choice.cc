// Launches PooledAttention as pooled_plan.h chooses.

#include "kernels/cuda/latent_planned.h"
#include "kernels/cuda/pooled_kernels.h"
#include "kernels/plan/pooled_plan.h"

namespace lockstep {

cudaError_t enqueue(const Queue& queue, const PooledAttention& op) {
  LatentRequest request = pooled_request(op.shape, op.q.rows, op.pages.context, op.selected);
  request.form = op.form;
  request.scratch_bytes = op.scratch.bytes;
  return enqueue(queue, op, plan_latent_attention(request, queue.gpu));
}

}  // namespace lockstep
