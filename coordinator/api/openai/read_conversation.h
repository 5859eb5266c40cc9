#pragma once

#include "base/error.h"
#include "coordinator/api/generate/generation_request.h"
#include "coordinator/api/generate/json_input.h"

namespace lockstep {

// A chat request's messages, tools and template variables. The result points into `body`, which
// `input` parsed.
Result<Conversation> read_conversation(const SharedJson& body, JsonInput& input);

}  // namespace lockstep
