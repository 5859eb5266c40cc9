#pragma once

#include <string_view>

#include "base/error.h"
#include "coordinator/api/generate/generation_request.h"

namespace lockstep {

// Parses a client's JSON object, within the limits of limits.h. Errors call it `what`.
Result<SharedJson> parse_json_object(std::string_view text, std::string_view what);

}  // namespace lockstep
