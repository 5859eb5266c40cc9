#pragma once

#include <cuda_runtime.h>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/ptx/overlap.cuh"

namespace lockstep {

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;  // blocks along x; more than one needs sm_90
};

// The kernel must follow the rules of ptx/overlap.cuh.
template <class... Parameters, class... Arguments>
cudaError_t launch(const Queue& queue, void (*kernel)(Parameters...), Grid grid,
                   const Arguments&... arguments) {
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  const cudaLaunchConfig_t config{.gridDim = grid.blocks,
                                  .blockDim = dim3(grid.threads),
                                  .dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes),
                                  .stream = queue.stream,
                                  .attrs = attributes,
                                  .numAttrs = grid.cluster > 1 ? 2u : queue.overlap};
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// For kernels that have nothing to do before their inputs are ready.
__device__ inline void begin_kernel() {
  ptx::admit_next_kernel();
  ptx::await_earlier_kernels();
}

}  // namespace lockstep
