#pragma once

#include <span>

#include "kernels/cuda/kernels.h"
#include "worker/comm/gpu/strided.h"

namespace lockstep {

// A part of strided memory, and its place in a dense buffer. `dense` and `part.begin` are multiples
// of 16.
struct Repack {
  Strided rows;
  Range part;
  std::byte* dense = nullptr;
};

cudaError_t enqueue_pack(const Queue& queue, const Repack& repack);
cudaError_t enqueue_unpack(const Queue& queue, std::span<const Repack> repacks);

}  // namespace lockstep
