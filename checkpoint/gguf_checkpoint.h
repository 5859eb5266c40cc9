#pragma once

#include "checkpoint/checkpoint.h"

namespace lockstep {

// As open_checkpoint().
Result<std::unique_ptr<Checkpoint>> open_gguf_checkpoint(const std::filesystem::path& path,
                                                         const ModelSpec& spec);

}  // namespace lockstep
