#pragma once

#include "checkpoint/gguf_model.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// As read_experts() does for a config.
Status read_gguf_experts(const GgufModel& model, ModelSpec& spec);

}  // namespace lockstep
