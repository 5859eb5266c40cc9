#include "cli/version.h"

#include "system/build_id.h"

namespace lockstep {

std::string version() { return LOCKSTEP_VERSION "+" + build_id(); }

}  // namespace lockstep
