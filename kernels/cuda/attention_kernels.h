#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/plan/attention_form.h"

// The kernels that choose_attention() names.

namespace lockstep {

struct AttentionScales {
  float score = 0;  // turns the product of a query and a stored key into a power of 2
  float value = 0;
};

// Raise a form's shared-memory limit.
cudaError_t configure_prefill_warpgroups(const AttentionForm& form);
cudaError_t configure_prefill_warps(const AttentionForm& form);
cudaError_t configure_decode(const AttentionForm& form);

cudaError_t enqueue_prefill_warpgroups(const Queue& queue, const AttentionForm& form,
                                       const Attention& op, AttentionScales scales);
cudaError_t enqueue_prefill_warps(const Queue& queue, const AttentionForm& form,
                                  const Attention& op, AttentionScales scales);
// Does `op.rope` too, if it has a qkv. The plan must then be of single tokens.
cudaError_t enqueue_decode(const Queue& queue, const AttentionForm& form, const RopeAttention& op,
                           AttentionScales scales);

}  // namespace lockstep
