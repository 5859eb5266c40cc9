#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "worker/comm/connect/connect.h"
#include "worker/comm/link.h"

namespace lockstep {

struct PeerOptions {
  // These go through pinned host memory, and so do their opposites. So does any link that
  // cannot be opened directly.
  std::vector<Link> bounced;
  bool bounce_all = false;
  // The longest that a kernel waits for a peer. Heartbeats notice a dead one much sooner.
  std::chrono::milliseconds patience = std::chrono::seconds(60);
};

// Joins up to 16 GPU processes on one host, whose kernels write straight into each other's memory.
// Every rank calls it together, with the same links.
Result<std::unique_ptr<Communicator>> open_peer(const TransportSetup& setup,
                                                const PeerOptions& options);

}  // namespace lockstep
