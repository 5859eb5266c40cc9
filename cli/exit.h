#pragma once

#include "base/error.h"

namespace lockstep {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

// Logs the failure, if it is one, and returns the process's exit code.
int conclude(const Status& status);

// Concludes and exits without running destructors, for when a thread is in a download or a load
// that cannot be interrupted.
[[noreturn]] void exit_at_once(const Status& status);

}  // namespace lockstep
