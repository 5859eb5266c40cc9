#pragma once

#include "checkpoint/checkpoint.h"

namespace lockstep {

// As open_checkpoint().
Result<std::unique_ptr<Checkpoint>> open_safetensors_checkpoint(const std::filesystem::path& folder,
                                                                const ModelSpec& spec);

}  // namespace lockstep
