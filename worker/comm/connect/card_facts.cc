#include "worker/comm/connect/card_facts.h"

#ifdef LOCKSTEP_CUDA
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/cuda_planner.h"
#include "kernels/cuda/open_queue.h"
#endif

namespace lockstep {

std::optional<CardFacts> card_facts_of([[maybe_unused]] const Backend& backend) {
#ifdef LOCKSTEP_CUDA
  if (const OpenQueue* const opened = cuda_queue_of(backend)) {
    return CardFacts{opened->queue.gpu, planner_of(backend)};
  }
#endif
  return std::nullopt;
}

}  // namespace lockstep
