#include "coordinator/api/openai/error_reply.h"

#include "coordinator/api/openai/json_writer.h"

namespace lockstep {
namespace {

int status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalid:
      return 400;
    case ErrorCode::kDenied:
      return 401;
    case ErrorCode::kNotFound:
      return 404;
    case ErrorCode::kExhausted:
      return 429;
    case ErrorCode::kUnavailable:
      return 503;
    case ErrorCode::kInternal:
      break;
  }
  return 500;
}

std::string_view type_of(int status) {
  if (status == 401) return "authentication_error";
  if (status == 404) return "not_found_error";
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

}  // namespace

HttpPart error_reply(int status, std::string_view message) {
  HttpPart part{.status = status};
  if (status == 401) part.headers = "WWW-Authenticate: Bearer\r\n";
  if (status == 429 || status == 503) part.headers = "Retry-After: 1\r\n";
  JsonWriter json(part.body);
  json.begin_object().key("error").begin_object();
  json.key("message").string(message).key("type").string(type_of(status));
  json.key("param").null().key("code").null();
  json.end_object().end_object();
  return part;
}

HttpPart error_reply(const Error& error) {
  return error_reply(status_of(error.code), error.message);
}

HttpPart wrong_method(const HttpRequest& head, std::string_view allow_header) {
  HttpPart part = error_reply(405, fmt::format("{} does not take {}", head.path, head.method));
  part.headers = allow_header;
  return part;
}

}  // namespace lockstep
