#pragma once

#include <memory>

#include "kernels/backend.h"
#include "worker/comm/communicator.h"
#include "worker/comm/mesh.h"

namespace lockstep {

// Carries activations over the mesh: directly from a CPU backend, and through pinned host memory
// from a GPU. Every rank calls it together. Aborting the communicator aborts the mesh.
Result<std::unique_ptr<Communicator>> open_ucx(Mesh& mesh, Backend& backend, int64_t largest_bytes);

}  // namespace lockstep
