#pragma once

#include "base/error.h"
#include "checkpoint/config_fields.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// The longest context that a config may claim.
inline constexpr int kMaxModelPositions = 1 << 24;

// Sets spec.rope from spec.head_dim and spec.max_positions, and raises the latter if YaRN extends
// it.
Status read_rope(const ConfigFields& config, ModelSpec& spec);

}  // namespace lockstep
