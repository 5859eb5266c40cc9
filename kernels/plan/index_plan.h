#pragma once

#include <string>

#include "base/error.h"
#include "kernels/plan/index_tiling.h"

namespace lockstep {

// Such as "index-mma/32x128".
std::string name_of(const IndexForm& form);

// Refuses, by name, an indexer that ScoreIndex or SelectTop has no kernel for.
Result<IndexForm> choose_index(const IndexShape& shape, const GpuFacts& gpu);

}  // namespace lockstep
