#include "coordinator/api/http/cors.h"

namespace lockstep {

std::string cors_headers(const std::vector<std::string>& allowed, std::string_view origin) {
  if (origin.empty()) return {};
  for (const std::string& entry : allowed) {
    if (entry != "*" && entry != origin) continue;
    return fmt::format(
        "Access-Control-Allow-Origin: {}\r\nAccess-Control-Expose-Headers: *\r\nVary: Origin\r\n",
        entry);
  }
  return {};
}

// Browsers do not count Authorization among the headers that "*" stands for.
HttpPart cors_preflight_reply() {
  return {.content_type = "text/plain",
          .headers =
              "Access-Control-Allow-Methods: GET, POST\r\n"
              "Access-Control-Allow-Headers: *, Authorization\r\nAccess-Control-Max-Age: 600\r\n"};
}

}  // namespace lockstep
