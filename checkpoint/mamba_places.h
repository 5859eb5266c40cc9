#pragma once

#include "checkpoint/tensor_place.h"

namespace lockstep {

inline constexpr char kMambaEmbeddingName[] = "backbone.embedding.weight";

// Changes the places of a recurrent model's tensors to those that the mamba_ssm library gives them.
void place_mamba(const ModelSpec& spec, const TensorManifest& manifest, TensorPlaces& places);

}  // namespace lockstep
