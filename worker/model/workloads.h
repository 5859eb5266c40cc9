#pragma once

#include <vector>

#include "kernels/plan/workload.h"
#include "worker/model/weights.h"

// What a worker asks of its kernels, and `lockstep plan` must work out in the same way.

namespace lockstep {

// A slice of the inputs could cut a weight's blocks, so blocked models never use it.
inline Split split_for(const ModelSpec& spec, Numerics numerics) {
  return numerics == Numerics::kFast && !has_blocked_weights(spec) ? Split::kInputs
                                                                   : Split::kOutputs;
}

inline std::vector<MatmulWorkload> workloads_of(const DecoderShapes& shapes, int max_tokens,
                                                int logit_rows) {
  std::vector<MatmulWorkload> workloads;
  for (const MatmulShape& shape : shapes.blocks) workloads.push_back({shape, max_tokens});
  for (const MatmulShape& shape : shapes.head) workloads.push_back({shape, logit_rows});
  return workloads;
}

}  // namespace lockstep
