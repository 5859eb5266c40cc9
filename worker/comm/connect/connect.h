#pragma once

#include <atomic>
#include <memory>

#include "base/transport.h"
#include "kernels/backend.h"
#include "worker/comm/communicator.h"
#include "worker/comm/mesh.h"

namespace lockstep {

// An unconnected mesh, over UCX.
Result<std::unique_ptr<Mesh>> open_mesh();

struct TransportSetup {
  Mesh& mesh;  // connected; it and the backend outlive the communicator
  Backend& backend;
  // Of the largest tensor that will be gathered or reduced. Larger exchanges work too, in pieces.
  int64_t largest_bytes = 0;
  // Set, with Mesh::abort(), to end a set-up that is waiting. It outlives the communicator.
  const std::atomic<bool>& aborted;
  // This rank's device may also serve a rank of the replica that is not in the mesh.
  bool shares_device = false;
};

struct Connection {
  std::unique_ptr<Communicator> communicator;
  Transport transport = Transport::kAuto;  // never kAuto
};

// Every rank calls it together. It takes all the transport's memory, checks each link with changing
// patterns, and logs what it chose.
Result<Connection> connect_transport(Transport wanted, const TransportSetup& setup);

}  // namespace lockstep
