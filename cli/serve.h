#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "cli/coordinator.h"

namespace lockstep {

struct ServeOptions {
  CoordinatorOptions coordinator{.cluster_host = "127.0.0.1"};
  std::vector<std::string> devices{"auto"};  // dealt out to the workers in turn
  int spares = 0;
  int threads = 0;                     // of each CPU worker; 0 divides the processors among them
  std::vector<std::string> log_flags;  // handed on to the workers
};

// A coordinator in this process, and its workers as child processes.
Status run_serve(const ServeOptions& options);

}  // namespace lockstep
