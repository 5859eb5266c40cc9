#pragma once

#include <string>

#include "base/error.h"

namespace lockstep {

struct StatusOptions {
  std::string address = "127.0.0.1:8001";  // the server's gRPC port
  std::string api_key;
  bool json = false;
};

// Prints a running server's replicas and workers.
Status run_status(const StatusOptions& options);

}  // namespace lockstep
