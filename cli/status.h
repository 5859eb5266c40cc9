#pragma once

#include "base/error.h"
#include "cli/client_options.h"

namespace lockstep {

struct StatusOptions {
  ClientOptions client;
  bool json = false;
};

// Prints a running server's replicas and workers.
Status run_status(const StatusOptions& options);

}  // namespace lockstep
