#pragma once

#include <nlohmann/json_fwd.hpp>

#include "base/error.h"
#include "coordinator/api/generate/generation_request.h"

namespace lockstep {

// Reads an object's sampling parameters, under OpenAI's and vLLM's names: every member of
// GenerationOptions but `logprobs`, `echo` and `stream`, which mean something else in each
// protocol. An absent or null field leaves its member as it is. A known field that would change the
// answer, and is not implemented, is an error, and any other is ignored.
Status read_generation_options(const nlohmann::ordered_json& object, GenerationOptions& options);

}  // namespace lockstep
