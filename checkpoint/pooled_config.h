#pragma once

#include "base/error.h"
#include "checkpoint/config_fields.h"
#include "checkpoint/family.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// In DeepSeek V4's lists of ratios, the one that also means that a layer has an indexer.
inline constexpr int kIndexedRatio = 4;

// Given the spec's sizes, sets what is DeepSeek V4's own: pooled attention with its windows and
// ropes, the streams and the gating.
Status read_pooled(const ConfigFields& config, const Family& family, ModelSpec& spec);

}  // namespace lockstep
