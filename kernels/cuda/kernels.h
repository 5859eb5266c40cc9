#pragma once

#include <cuda_runtime_api.h>

#include "kernels/ops.h"
#include "kernels/plan/gpu_facts.h"

// The launchers of our kernels. They take ops whose shapes have been checked.

namespace lockstep {

struct Queue {
  cudaStream_t stream = nullptr;
  GpuFacts gpu;
  // The loaded code is sm_90's, with its tile copies and the waits of ptx/overlap.cuh. Code built
  // for sm_80 has neither, on any card.
  bool overlap = false;
};

// Which of the embedded codes the driver picked for the current device.
cudaError_t loaded_code(GpuCode* code);

// Raise the kernels' shared-memory limits, once per device.
cudaError_t configure_attention();

cudaError_t enqueue(const Queue& queue, const FillDummy& op);
cudaError_t enqueue(const Queue& queue, const Quantize& op);
cudaError_t enqueue(const Queue& queue, const StoreBlocks& op);
cudaError_t enqueue(const Queue& queue, const Embed& op);
cudaError_t enqueue(const Queue& queue, const GatherRows& op);
cudaError_t enqueue(const Queue& queue, const AddNorm& op);
cudaError_t enqueue(const Queue& queue, const AddBias& op);
cudaError_t enqueue(const Queue& queue, const SwiGlu& op);
cudaError_t enqueue(const Queue& queue, const RopeCache& op);
cudaError_t enqueue(const Queue& queue, const Attention& op);
cudaError_t enqueue(const Queue& queue, const RopeAttention& op);
cudaError_t enqueue(const Queue& queue, const Sample& op);
cudaError_t enqueue(const Queue& queue, const Nominate& op);
cudaError_t enqueue(const Queue& queue, const Elect& op);

// Copies the first half of each row over the second, negated in every `negate_every`-th row (0: in
// none). An odd last column stays.
cudaError_t enqueue_mirror(const Queue& queue, Tensor matrix, int negate_every);

// Sets *differs, in device memory, if any bit of the two tensors differs.
cudaError_t enqueue_compare(const Queue& queue, ConstTensor a, ConstTensor b, int* differs);

inline constexpr int kMaxHeadDim = 128;

// Whether every row starts on a multiple of `bytes`.
inline bool rows_aligned(ConstTensor tensor, int bytes) {
  return reinterpret_cast<uintptr_t>(tensor.data) % bytes == 0 && tensor.row_bytes() % bytes == 0;
}

}  // namespace lockstep
