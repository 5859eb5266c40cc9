#pragma once

#include <filesystem>

#include "base/error.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// Keys have the meaning and the defaults that llama.cpp gives them. Of the tensors' data, only the
// RoPE factors are read.
Result<ModelSpec> read_gguf_spec(const std::filesystem::path& path);

}  // namespace lockstep
