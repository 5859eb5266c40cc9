#pragma once

#include <span>
#include <string>

#include "checkpoint/tensor_place.h"

namespace lockstep {

// What GGUF calls a tensor of a manifest.
std::string gguf_name(const TensorSpec& tensor);

// Where `tensors` should be, given the layout of experts that `stored` seems to have.
TensorPlaces gguf_places(std::span<const TensorSpec> tensors, const StoredTensors& stored);

}  // namespace lockstep
