#pragma once

#include <vector>

#include "checkpoint/tensor_manifest.h"

namespace lockstep {

// Those that every rank holds in full, however the model is split.
std::vector<TensorSpec> whole_tensors(const TensorManifest& manifest);

}  // namespace lockstep
