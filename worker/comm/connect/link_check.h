#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "worker/comm/connect/connect.h"
#include "worker/comm/link.h"

// Some drivers pass one small copy and corrupt large or repeated ones, so no link is trusted
// untried. Every rank calls these together, and gets the same verdict.

namespace lockstep {

// Sends changing patterns of 256 KiB, 1 MiB and 16 MiB from every rank to every other, several
// times each. Returns, in order, the links that changed a byte. It borrows 32 MiB of the device.
Result<std::vector<Link>> find_bad_links(Communicator& communicator, const TransportSetup& setup);

// Opens a communicator in which the given links bounce through pinned host memory.
using OpenCommunicator =
    std::function<Result<std::unique_ptr<Communicator>>(std::span<const Link>)>;

// Opens `transport` and checks it. A bad link of kPeer is bounced and checked again; any other is
// an error.
Result<std::unique_ptr<Communicator>> open_checked(Transport transport,
                                                   const OpenCommunicator& open,
                                                   const TransportSetup& setup);

}  // namespace lockstep
