#pragma once

#include <string>
#include <vector>

#include "cli/command.h"

namespace lockstep {

// serve, coordinator and worker. `log_flags` are for child workers, and are read when a command
// runs.
std::vector<Command> server_commands(const std::vector<std::string>& log_flags);

// chat, status, bench, pull and tokenize.
std::vector<Command> tool_commands();

}  // namespace lockstep
