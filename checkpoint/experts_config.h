#pragma once

#include "base/error.h"
#include "checkpoint/config_fields.h"
#include "checkpoint/family.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// Given the spec's sizes, marks its routed layers and sets spec.experts if there are any. If no
// layer is left dense, it clears spec.intermediate_size.
Status read_experts(const ConfigFields& config, const Family& family, ModelSpec& spec);

}  // namespace lockstep
