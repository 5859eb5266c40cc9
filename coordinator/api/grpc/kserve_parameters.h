#pragma once

#include <string_view>

#include "base/error.h"
#include "coordinator/api/generate/generation_request.h"
#include "kserve/kserve.pb.h"

namespace lockstep {

// From the input of that name, a JSON object.
Status read_sampling_parameters(std::string_view json, GenerationOptions& options);
// From the `parameters` of a request that lacks that input.
Status read_sampling_parameters(const inference::ModelInferRequest& message,
                                GenerationOptions& options);

}  // namespace lockstep
