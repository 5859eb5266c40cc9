#pragma once

#include <memory>

#include "worker/comm/mesh.h"

namespace lockstep {

// UCX picks shared memory, TCP or RDMA for each peer. Meshes share nothing, so a process may have
// several. Once a call has failed, UCX no longer touches the buffers that it was given.
Result<std::unique_ptr<Mesh>> open_ucx_mesh();

}  // namespace lockstep
