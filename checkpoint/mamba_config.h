#pragma once

#include "checkpoint/config_fields.h"
#include "checkpoint/model_spec.h"

// The config that the mamba_ssm library writes. It has no model_type, and keys of its own.

namespace lockstep {

bool is_mamba_config(const ConfigFields& config);

// Sets all but the number formats and the end-of-sequence ids. The vocabulary is the padded one,
// over which the model was trained. Refuses by name any layer that is not Mamba-3.
Status read_mamba(const ConfigFields& config, ModelSpec& spec);

}  // namespace lockstep
