#pragma once

#include "checkpoint/config_fields.h"
#include "checkpoint/family.h"
#include "checkpoint/model_spec.h"

// Errors stay in `config`.

namespace lockstep {

// Given the spec's layers and heads, sets spec.latent, kv_heads and head_dim, and marks the layers
// that have an indexer.
void read_latent(const ConfigFields& config, const LatentDefaults& defaults, ModelSpec& spec);

// Given spec.latent and spec.experts, sets spec.predictor. Of several, it is the first.
void read_predictor(const ConfigFields& config, const LatentDefaults& defaults, ModelSpec& spec);

}  // namespace lockstep
