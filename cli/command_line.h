#pragma once

#include <optional>
#include <vector>

#include "base/error.h"
#include "cli/command.h"

namespace lockstep {

struct Invocation {
  const Command* command = nullptr;
  FlagValues values;
};

// Unset if the line asked for help or the version, which has then been printed.
Result<std::optional<Invocation>> parse_command_line(const std::vector<Command>& commands, int argc,
                                                     char** argv);

}  // namespace lockstep
