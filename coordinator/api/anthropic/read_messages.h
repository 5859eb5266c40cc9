#pragma once

#include <string_view>

#include "base/error.h"
#include "coordinator/api/generate/generation_request.h"

namespace lockstep {

// The body of POST /v1/messages. Its max_tokens becomes default_max_tokens, since Anthropic's
// clients ask for more than a context may hold.
Result<GenerationRequest> read_messages_request(std::string_view body);

// The body of POST /v1/messages/count_tokens, which has a conversation and no options.
Result<GenerationRequest> read_count_request(std::string_view body);

}  // namespace lockstep
