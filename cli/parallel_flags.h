#pragma once

#include <vector>

#include "base/engine.h"
#include "cli/command.h"

namespace lockstep {

// The flags that divide a model over at most `most_ranks` ranks. Each reads what those before it
// have set, so they must stay in this order.
std::vector<Flag> parallel_flags(Parallelism& sizes, int most_ranks);

// --data-parallel-size. "auto" gives kAutoReplicas.
Flag replicas_flag(int& replicas);

}  // namespace lockstep
