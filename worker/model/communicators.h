#pragma once

#include "worker/comm/communicator.h"

namespace lockstep {

// The groups of ranks that one rank is part of. Where two are the same ranks they are one object,
// and all queue their exchanges in order with one backend.
struct Communicators {
  Communicator& replica;
  Communicator& attention;       // its attention group
  Communicator& expert_sharers;  // the ranks that hold the same experts
  // Of `replica`, and of a group that is neither all of it nor one rank. kAuto: there is none.
  Transport transport = Transport::kAuto;
  Transport inner_transport = Transport::kAuto;
};

}  // namespace lockstep
