#pragma once

#include "base/error.h"
#include "coordinator/api/generate/generation_request.h"
#include "lockstep/v1/inference.pb.h"

// From lockstep.v1's requests to the generation layer's.

namespace lockstep {

Result<GenerationRequest> read_message(const v1::GenerateRequest& message);
Result<GenerationRequest> read_message(const v1::ChatRequest& message);
// The request whose one prompt is to be tokenized.
Result<GenerationRequest> read_message(const v1::TokenizeRequest& message);

}  // namespace lockstep
