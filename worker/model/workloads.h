#pragma once

#include <vector>

#include "kernels/plan/workload.h"
#include "worker/model/weights.h"

// What a worker asks of its kernels, and `lockstep plan` must work out in the same way.

namespace lockstep {

inline std::vector<MatmulWorkload> workloads_of(const DecoderShapes& shapes, int max_tokens,
                                                int logit_rows) {
  std::vector<MatmulWorkload> workloads;
  for (const MatmulShape& shape : shapes.blocks) workloads.push_back({shape, max_tokens});
  for (const MatmulShape& shape : shapes.head) workloads.push_back({shape, logit_rows});
  return workloads;
}

}  // namespace lockstep
