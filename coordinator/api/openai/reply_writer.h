#pragma once

#include <cstdint>
#include <string>

#include "coordinator/api/generate/generation.h"
#include "coordinator/api/http/http_server.h"
#include "coordinator/api/openai/read_request.h"

namespace lockstep {

// What every chunk of a reply repeats.
struct ReplyHeader {
  ReplyFormat format;
  std::string id;
  int64_t created = 0;
  std::string model;
};

// The part that reports `progress`: the whole response, or a stream's next events. An error is an
// HTTP error unless the stream has `begun`, or begins with tokens that came before it.
HttpPart write_reply(const ReplyHeader& header, const AnswerProgress& progress, bool begun);

}  // namespace lockstep
