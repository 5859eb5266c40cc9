#pragma once

#include <string_view>

#include "base/error.h"
#include "coordinator/api/http/http_server.h"

namespace lockstep {

// A response in OpenAI's error shape.
HttpPart error_reply(int status, std::string_view message);
HttpPart error_reply(const Error& error);
HttpPart wrong_method(const HttpRequest& head, std::string_view allow_header);

}  // namespace lockstep
