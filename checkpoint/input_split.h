#pragma once

#include "base/engine.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// Whether the attention's output projection and a dense layer's down projection are divided by
// their inputs. Such a slice could cut a weight's blocks, so blocked models never use it.
inline bool splits_inputs(const ModelSpec& spec, Numerics numerics) {
  return numerics == Numerics::kFast && !has_blocked_weights(spec);
}

}  // namespace lockstep
