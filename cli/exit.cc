#include "cli/exit.h"

#include <cstdio>
#include <cstdlib>

#include "system/log.h"

namespace lockstep {

int conclude(const Status& status) {
  std::fflush(stdout);
  if (status) return EXIT_SUCCESS;
  log_error("{}", status.error().message);
  return kExitFailure;
}

void exit_at_once(const Status& status) { std::_Exit(conclude(status)); }

}  // namespace lockstep
