#pragma once

#include <string>
#include <vector>

#include "base/engine.h"
#include "cli/command.h"

namespace lockstep {

// The engine's flags that choose the arithmetic, and the kernels that may run. `options` must
// outlive them.
std::vector<Flag> kernel_flags(EngineOptions& options);

// The arguments that give another process the same choices.
std::vector<std::string> kernel_arguments(const EngineOptions& options);

}  // namespace lockstep
