#pragma once

#include "cli/plan/cost_model.h"

namespace lockstep {

// One rank's time, over all layers, for attention or what takes its place, and for mixing streams.
double mixers_seconds(const ModelSpec& spec, const Slice& slice, DType cache, const Card& card,
                      ModelledStep step);

}  // namespace lockstep
