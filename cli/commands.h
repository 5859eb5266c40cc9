#pragma once

#include <string>
#include <vector>

#include "cli/command.h"

namespace lockstep {

// serve, coordinator and worker. `log_level` is read when a command runs.
std::vector<Command> server_commands(const std::string& log_level);

// chat, status, bench, pull and tokenize.
std::vector<Command> tool_commands();

}  // namespace lockstep
