#pragma once

#include <filesystem>
#include <string_view>

#include "checkpoint/model_spec.h"
#include "checkpoint/stored_tensor.h"

// Checkpoints keep their multi-token-prediction layers as more layers, after the last.

namespace lockstep {

// Whether a tensor of the manifest belongs to spec.predictor.
bool is_of_predictor(const ModelSpec& spec, std::string_view name);

// Drops every such layer that is not in spec.layers, and the copies of the embedding and the head
// in one that is. Fails if that one is absent. A further layer of any other kind stays.
Status drop_unused_predictors(StoredTensors& stored, const ModelSpec& spec,
                              const std::filesystem::path& folder);

}  // namespace lockstep
