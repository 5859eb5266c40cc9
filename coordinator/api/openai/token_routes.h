#pragma once

#include <string_view>

#include "coordinator/api/generate/generator.h"
#include "coordinator/api/http/http_server.h"

// The answers to vLLM's POST /tokenize and /detokenize. They are slow, so call them on the pool.

namespace lockstep {

Result<HttpPart> answer_tokenize(const Generator& generator, std::string_view body);
Result<HttpPart> answer_detokenize(const Generator& generator, std::string_view body);

}  // namespace lockstep
