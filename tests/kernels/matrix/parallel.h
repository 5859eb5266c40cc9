#pragma once

#include <cstdint>
#include <functional>

#include "base/range.h"

namespace lockstep {

// Calls `work` with ranges that together make [0, count), on several threads if that pays. An index
// costs about `cost` operations. For a GPU's large cases, whose time is nearly all the host's.
void in_parallel(int64_t count, int64_t cost, const std::function<void(Range)>& work);

}  // namespace lockstep
