#pragma once

#include "kernels/cuda/launch.cuh"

namespace lockstep {

// launch(), after raising the kernel's shared-memory limit. Doing that here, which a graph does not
// record, means that models without latent attention never load these kernels.
template <class... Parameters, class... Arguments>
cudaError_t launch_with_room(const Queue& queue, void (*kernel)(Parameters...), Grid grid,
                             const Arguments&... arguments) {
  const cudaError_t error = cudaFuncSetAttribute(
      kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, queue.gpu.block_shared_bytes);
  return error ? error : launch(queue, kernel, grid, arguments...);
}

}  // namespace lockstep
