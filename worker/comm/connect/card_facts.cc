#include "worker/comm/connect/card_facts.h"

#ifdef LOCKSTEP_CUDA
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/open_queue.h"
#endif

namespace lockstep {

std::optional<GpuFacts> gpu_facts_of([[maybe_unused]] const Backend& backend) {
#ifdef LOCKSTEP_CUDA
  if (const OpenQueue* const opened = cuda_queue_of(backend)) return opened->queue.gpu;
#endif
  return std::nullopt;
}

}  // namespace lockstep
