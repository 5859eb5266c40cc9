#pragma once

#include <memory>

#include "worker/comm/connect/connect.h"

namespace lockstep {

// Joins GPU processes through NCCL, which it loads on first use. Every rank calls it together.
//
// Destroy the graphs that captured the communicator before it: NCCL waits for them. Destroying it
// aborts it, and drops what is still on its way to a peer.
Result<std::unique_ptr<Communicator>> open_nccl(const TransportSetup& setup);

}  // namespace lockstep
