#pragma once

#include <memory>

#include "kernels/backend.h"
#include "worker/comm/communicator.h"
#include "worker/comm/mesh.h"

namespace lockstep::ucx {

// Collectives on a device's memory, carried through pinned host memory in pieces of `piece_bytes`,
// which is the same on every rank. Each waits for the work queued before it.
Result<std::unique_ptr<Communicator>> open_staged(Mesh& mesh, Backend& backend,
                                                  int64_t piece_bytes);

}  // namespace lockstep::ucx
