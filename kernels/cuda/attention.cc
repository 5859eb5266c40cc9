// Launches the forms of attention that choose_attention() names.

#include <cmath>
#include <numbers>

#include "kernels/cuda/attention_kernels.h"
#include "kernels/plan/attention_choice.h"

namespace lockstep {
namespace {

AttentionForm form_of(const Queue& queue, const Attention& op, AttentionPhase phase) {
  const auto form = choose_attention(op.shape, op.cache.keys.dtype, phase, queue.gpu);
  LS_CHECK(form.has_value());
  LS_CHECK(rows_aligned(op.q, 16) && rows_aligned(op.out, 16));
  LS_CHECK(rows_aligned(op.cache.keys, 16) && rows_aligned(op.cache.values, 16));
  return *form;
}

AttentionScales scales_of(const Attention& op) {
  const double score = std::numbers::log2e / std::sqrt(op.shape.head_dim);
  if (op.cache.keys.dtype != DType::kE4M3) return {static_cast<float>(score), 1};
  return {static_cast<float>(score * op.cache.key_scale), op.cache.value_scale};
}

cudaError_t prefill(const Queue& queue, const Attention& op) {
  if (op.launch.wide == 0) return cudaSuccess;
  const AttentionForm form = form_of(queue, op, AttentionPhase::kPrefill);
  return form.kernel == AttentionKernel::kPrefillWarpgroups
             ? enqueue_prefill_warpgroups(queue, form, op, scales_of(op))
             : enqueue_prefill_warps(queue, form, op, scales_of(op));
}

cudaError_t decode(const Queue& queue, const RopeAttention& op) {
  if (op.attention.launch.narrow == 0) return cudaSuccess;
  const AttentionForm form = form_of(queue, op.attention, AttentionPhase::kDecode);
  return enqueue_decode(queue, form, op, scales_of(op.attention));
}

cudaError_t configure(const AttentionForm& form, GpuCode code) {
  if (form.kernel == AttentionKernel::kDecode) return configure_decode(form);
  if (form.kernel == AttentionKernel::kPrefillWarps) return configure_prefill_warps(form);
  return code == GpuCode::kSm90a ? configure_prefill_warpgroups(form) : cudaSuccess;
}

}  // namespace

cudaError_t configure_attention() {
  GpuCode code{};
  if (const cudaError_t error = loaded_code(&code)) return error;
  for (const AttentionForm& form : attention_forms()) {
    if (const cudaError_t error = configure(form, code)) return error;
  }
  return cudaSuccess;
}

cudaError_t enqueue(const Queue& queue, const Attention& op) {
  const cudaError_t error = prefill(queue, op);
  return error ? error : decode(queue, {.attention = op});
}

cudaError_t enqueue(const Queue& queue, const RopeAttention& op) {
  // A token that follows another of its sequence needs a key that another block would make. The
  // decode kernel turns only whole heads.
  const bool whole = op.rope.rotations.columns == op.rope.shape.head_dim;
  if (op.attention.launch.single_tokens && whole) return decode(queue, op);
  const cudaError_t error = enqueue(queue, op.rope);
  return error ? error : enqueue(queue, op.attention);
}

}  // namespace lockstep
