#pragma once

#include "cli/command.h"

namespace lockstep {

// `lockstep verify` starts servers one after another, and prints a row for each. It fails if any
// answer differs.
Command verify_command();

}  // namespace lockstep
