#pragma once

#include <filesystem>

#include "base/error.h"
#include "checkpoint/model_spec.h"

namespace lockstep {

// Reads a GGUF file's headers, or a folder's config.json and, if present, generation_config.json.
// Refuses by name any architecture, RoPE type, activation or quantisation that we do not implement.
// As in transformers, embeddings are not tied, whatever the config says, if the folder's weights
// hold a head that differs from the embedding. `model` is from locate_model().
Result<ModelSpec> read_model_spec(const std::filesystem::path& model);

}  // namespace lockstep
