#pragma once

#include "base/error.h"
#include "checkpoint/config_fields.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// Sets spec.matrix_types, given the rest of the spec, to what the config's quantization_config
// leads one to expect. Refuses by name anything but FP8.
Status read_quantization(const ConfigFields& config, ModelSpec& spec);

}  // namespace lockstep
