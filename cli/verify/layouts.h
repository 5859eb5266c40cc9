#pragma once

#include <string_view>
#include <vector>

#include "base/engine.h"
#include "base/error.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// "1,2,4": tensor-parallel sizes.
Result<std::vector<Parallelism>> parse_ranks(std::string_view text);

// "2x2,1x3": tensor- by expert-parallel sizes.
Result<std::vector<Parallelism>> parse_layouts(std::string_view text);

// Those of --ranks and then those of --layouts, each once. Either is empty if its flag is absent.
// Without --layouts, a mixture of experts also gets the usual ones that need no more ranks.
Result<std::vector<Parallelism>> choose_layouts(const ModelSpec& spec,
                                                std::vector<Parallelism> ranks,
                                                const std::vector<Parallelism>& layouts);

}  // namespace lockstep
