#pragma once

#include "checkpoint/gguf_model.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// As read_pooled() does for a config, but for the two ropes.
Status read_gguf_pooled(const GgufModel& model, ModelSpec& spec);

}  // namespace lockstep
