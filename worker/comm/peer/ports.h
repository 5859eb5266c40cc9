#pragma once

#include <memory>
#include <vector>

#include "kernels/cuda/open_queue.h"
#include "worker/comm/mesh.h"
#include "worker/comm/peer/protocol.h"

namespace lockstep {

// The ports between this rank and one peer, at their addresses on this rank's GPU.
struct PortPair {
  std::shared_ptr<Port> from;
  std::shared_ptr<Port> to;
};

// Every rank calls it together. The result has an entry for each rank, this one's being empty.
// Ports with a `direct` peer lie on their reader's GPU if they can, and the rest in host memory.
Result<std::vector<PortPair>> open_ports(Mesh& mesh, const OpenQueue& gpu,
                                         const std::vector<bool>& direct);

}  // namespace lockstep
