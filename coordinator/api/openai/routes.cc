#include "coordinator/api/openai/routes.h"

#include <charconv>
#include <ctime>
#include <functional>
#include <utility>

#include "coordinator/api/generate/api_key.h"
#include "coordinator/api/openai/error_reply.h"
#include "coordinator/api/openai/generation_reply.h"
#include "coordinator/api/openai/json_writer.h"
#include "coordinator/api/openai/pooled_reply.h"
#include "coordinator/api/openai/token_routes.h"

namespace lockstep {
namespace {

constexpr std::string_view kCompletionsPath = "/v1/completions";
constexpr std::string_view kChatPath = "/v1/chat/completions";
constexpr std::string_view kTokenizePath = "/tokenize";
constexpr std::string_view kDetokenizePath = "/detokenize";
constexpr std::string_view kModelPrefix = "/v1/models/";

bool is_token_route(std::string_view path) {
  return path == kTokenizePath || path == kDetokenizePath;
}

// Clients escape the slash in a model's name.
std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    const char* digits = text.data() + at + 1;
    uint8_t byte = 0;
    const bool escape = text[at] == '%' && at + 2 < text.size() &&
                        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    decoded += escape ? static_cast<char>(byte) : text[at];
    if (escape) at += 2;
  }
  return decoded;
}

}  // namespace

HttpRoutes::HttpRoutes(Generator& generator, ApiKeys api_keys)
    : generator_(generator), api_keys_(std::move(api_keys)), started_(std::time(nullptr)) {}

std::optional<HttpPart> HttpRoutes::answer_head(const HttpRequest& head) {
  if (head.path.starts_with("/v1/") || is_token_route(head.path)) {
    const Status admitted = check_api_key(api_keys_, head.authorization);
    if (!admitted) return error_reply(admitted.error());
  }
  if (head.path == kCompletionsPath || head.path == kChatPath || is_token_route(head.path)) {
    if (head.method == "POST") return std::nullopt;
    return wrong_method(head, "Allow: POST\r\n");
  }
  std::optional<HttpPart> page = get(head.path);
  if (!page) return error_reply(404, fmt::format("there is no route {}", head.path));
  if (head.method != "GET") return wrong_method(head, "Allow: GET, HEAD\r\n");
  return page;
}

std::unique_ptr<HttpReply> HttpRoutes::answer(HttpRequest request, Wake wake) {
  if (is_token_route(request.path)) {
    const auto task = request.path == kTokenizePath ? answer_tokenize : answer_detokenize;
    return start_task_reply(generator_, std::bind_front(task, std::cref(generator_)), error_reply,
                            std::move(request.body), std::move(wake));
  }
  const Endpoint endpoint = request.path == kChatPath ? Endpoint::kChat : Endpoint::kCompletions;
  return start_generation_reply(generator_, endpoint, std::move(request.body), std::move(wake));
}

HttpPart HttpRoutes::refuse(std::string_view /*path*/, int status, std::string_view reason) {
  return error_reply(status, reason);
}

std::optional<HttpPart> HttpRoutes::get(std::string_view path) const {
  if (path == "/livez") return HttpPart{.body = R"({"status":"alive"})"};
  if (path == "/health") return health();
  if (path == "/metrics") {
    return HttpPart{.content_type = "text/plain; version=0.0.4; charset=utf-8",
                    .body = generator_.render_metrics()};
  }
  if (path == "/v1/models" || path == kModelPrefix) return models(std::nullopt);
  if (path.starts_with(kModelPrefix)) {
    return models(percent_decoded(path.substr(kModelPrefix.size())));
  }
  return std::nullopt;
}

HttpPart HttpRoutes::health() const {
  const ClusterView cluster = generator_.view();
  HttpPart part{.status = cluster.ready ? 200 : 503};
  JsonWriter json(part.body);
  json.begin_object().key("status").string(cluster.ready ? "ready" : "not ready");
  json.key("phase").string(cluster.phase).end_object();
  return part;
}

// The list, or the model of that name.
HttpPart HttpRoutes::models(std::optional<std::string> name) const {
  const Result<Serving> serving = generator_.serving(name.value_or(""));
  if (!serving) return error_reply(serving.error());
  HttpPart part;
  JsonWriter json(part.body);
  if (!name) json.begin_object().key("object").string("list").key("data").begin_array();
  json.begin_object().key("id").string(generator_.model_name()).key("object").string("model");
  json.key("created").integer(started_).key("owned_by").string("lockstep");
  json.key("max_model_len").integer(serving->max_model_len).end_object();
  if (!name) json.end_array().end_object();
  return part;
}

}  // namespace lockstep
