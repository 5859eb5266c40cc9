#pragma once

#include <string>

#include "base/error.h"

namespace lockstep {

struct PullOptions {
  std::string model;
};

// Downloads all that serving the model needs, and prints its folder or GGUF file.
Status run_pull(const PullOptions& options);

}  // namespace lockstep
