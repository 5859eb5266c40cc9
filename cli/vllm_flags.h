#pragma once

#include <string>
#include <string_view>

#include "cli/command.h"

namespace lockstep {

// What to tell someone who gave `command` a flag that it lacks, written with its dashes: our
// spelling of it, or that it is vLLM's and what to do instead. Empty if there is nothing to say.
std::string advise_on_flag(const Command& command, std::string_view flag);

}  // namespace lockstep
