#pragma once

#include <string_view>

#include "base/error.h"
#include "coordinator/api/generate/generation_request.h"

namespace lockstep {

// The body of POST /v1/messages.
Result<GenerationRequest> read_messages_request(std::string_view body);

// The body of POST /v1/messages/count_tokens, which has a conversation and no options.
Result<GenerationRequest> read_count_request(std::string_view body);

}  // namespace lockstep
