#pragma once

#include <string>

#include "base/error.h"
#include "kernels/plan/index_tiling.h"

namespace lockstep {

// Such as "index-mma/32x128".
std::string name_of(const IndexForm& form);

// Refuses, by name, an indexer that ScoreIndex or SelectTop has no kernel for. That does not
// depend on the call's longest run of one sequence's tokens, but the form does.
Result<IndexForm> choose_index(const IndexShape& shape, const GpuFacts& gpu, int longest_run = 1);

}  // namespace lockstep
