#pragma once

#include "checkpoint/config_fields.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// Given the spec's sizes and rope, sets what is MiniMax-M3's own: its gating, its norms' offset,
// and the layers that choose blocks of keys. Errors stay in `config`.
void read_minimax(const ConfigFields& config, ModelSpec& spec);

}  // namespace lockstep
