#pragma once

#include <string>
#include <vector>

#include "base/engine.h"
#include "cli/command.h"

namespace lockstep {

// --speculative and its count. They must be set in this order. `options` must outlive them.
std::vector<Flag> speculation_flags(EngineOptions& options);

// The arguments that give another process the same choices.
std::vector<std::string> speculation_arguments(const EngineOptions& options);

}  // namespace lockstep
