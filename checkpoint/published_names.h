#pragma once

#include <string_view>

#include "base/error.h"
#include "checkpoint/stored_tensor.h"

namespace lockstep {

// Some makers name tensors otherwise than transformers does in memory, and so than a manifest does.
// This files each under the latter name; StoredTensor::name stays, for messages. It drops what such
// a family has beside the model that is served: a vision tower, and multi-token prediction.
Result<StoredTensors> with_usual_names(StoredTensors stored, std::string_view model_type);

}  // namespace lockstep
