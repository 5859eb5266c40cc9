#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "cli/coordinator.h"

namespace lockstep {

struct ServeOptions {
  CoordinatorOptions coordinator{.cluster_host = "127.0.0.1"};
  std::vector<std::string> devices{"auto"};  // one for all workers, or one for each
  std::string log_level;                     // handed on to the workers
};

// A coordinator in this process, and its workers as child processes.
Status run_serve(const ServeOptions& options);

}  // namespace lockstep
