#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/cluster_message.h"

namespace lockstep {

// Names one stream. A worker that joins again gets a new id.
using WorkerId = uint64_t;

struct Outgoing {
  WorkerId worker = 0;
  CoordinatorMessage message;
};

// Something that an operator, or whoever started the worker, should know.
struct Notice {
  enum class Kind {
    // Of a worker.
    kJoined,
    kAssigned,
    kReady,
    kLeaving,
    kLeft,
    kRefused,
    kLoadFailed,
    kLost,    // its stream broke, or its device failed
    kSilent,  // it missed its heartbeats, and may still be running
    kHung,    // it was dismissed for making no progress, and may be unable to exit
    // Of a replica.
    kShortfall,  // one that is wanted cannot be placed
    kFormingFailed,
    kFormingTimedOut,
    kBroken,  // one that served has ended, through no known fault of any one worker
    kReplaying,
  };

  Kind kind = Kind::kJoined;
  std::string text;
  std::string host;  // of the worker concerned, if there is one
  int pid = 0;
};

// What the core wants done, each list in order.
struct Commands {
  std::vector<Outgoing> sends;
  std::vector<WorkerId> disconnects;
  std::vector<RequestUpdate> updates;  // for clients
  std::vector<Notice> notices;
};

}  // namespace lockstep
