#pragma once

#include <filesystem>

#include "base/error.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// Reads config.json and, if present, generation_config.json. Refuses by name any architecture,
// RoPE type or activation that we do not implement.
Result<ModelSpec> read_model_spec(const std::filesystem::path& folder);

}  // namespace lockstep
