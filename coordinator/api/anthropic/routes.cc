#include "coordinator/api/anthropic/routes.h"

#include <utility>

#include "coordinator/api/anthropic/message_writer.h"
#include "coordinator/api/anthropic/read_messages.h"
#include "coordinator/api/openai/pooled_reply.h"

namespace lockstep {
namespace {

constexpr std::string_view kMessagesPath = "/v1/messages";
constexpr std::string_view kCountPath = "/v1/messages/count_tokens";

bool is_anthropic(std::string_view path) {
  return path == kMessagesPath || path.starts_with("/v1/messages/");
}

class MessagesTranslator final : public Translator {
 public:
  explicit MessagesTranslator(Generator& generator)
      : id_(fmt::format("msg_{:014x}{:014x}", generator.draw_number(), generator.draw_number())),
        writer_(id_, generator.model_name()) {}

  const std::string& id() const override { return id_; }

  Result<GenerationRequest> read(std::string_view body) override {
    LS_ASSIGN(GenerationRequest request, read_messages_request(body));
    if (std::get<Conversation>(request.prompts[0]).enable_thinking == true) writer_.show_thinking();
    return request;
  }

  HttpPart write(const AnswerProgress& progress, bool /*begun*/) override {
    return writer_.write(progress);
  }

 private:
  const std::string id_;
  MessageWriter writer_;
};

Result<HttpPart> count_tokens(const Generator& generator, std::string_view body) {
  LS_ASSIGN(const GenerationRequest request, read_count_request(body));
  LS_ASSIGN(const Serving serving, generator.serving(request.model));
  LS_ASSIGN(const TokenizedPrompt prompt, serving.model->tokenize(request.prompts[0], {}));
  return HttpPart{.body = fmt::format(R"({{"input_tokens":{}}})", prompt.ids.size())};
}

}  // namespace

AnthropicRoutes::AnthropicRoutes(Generator& generator, ApiKeys api_keys, HttpHandler& others)
    : generator_(generator), api_keys_(std::move(api_keys)), others_(others) {}

std::optional<HttpPart> AnthropicRoutes::answer_head(const HttpRequest& head) {
  // Some clients send both headers, with a placeholder in one.
  HttpRequest keyed = head;
  if (!head.api_key.empty() && !check_api_key(api_keys_, head.authorization)) {
    keyed.authorization = "Bearer " + head.api_key;
  }
  if (!is_anthropic(head.path)) return others_.answer_head(keyed);

  if (const Status admitted = check_api_key(api_keys_, keyed.authorization); !admitted) {
    return anthropic_error(admitted.error());
  }
  if (head.path != kMessagesPath && head.path != kCountPath) {
    return anthropic_error(404, fmt::format("there is no route {}", head.path));
  }
  if (head.method == "POST") return std::nullopt;
  HttpPart part = anthropic_error(405, fmt::format("{} does not take {}", head.path, head.method));
  part.headers = "Allow: POST\r\n";
  return part;
}

std::unique_ptr<HttpReply> AnthropicRoutes::answer(HttpRequest request, Wake wake) {
  if (!is_anthropic(request.path)) return others_.answer(std::move(request), std::move(wake));
  if (request.path == kCountPath) {
    const auto count = [&generator = generator_](std::string_view body) {
      return count_tokens(generator, body);
    };
    return start_task_reply(generator_, count, anthropic_error, std::move(request.body),
                            std::move(wake));
  }
  return start_generation_reply(generator_, std::make_shared<MessagesTranslator>(generator_),
                                std::move(request.body), std::move(wake));
}

HttpPart AnthropicRoutes::refuse(std::string_view path, int status, std::string_view reason) {
  return is_anthropic(path) ? anthropic_error(status, reason)
                            : others_.refuse(path, status, reason);
}

}  // namespace lockstep
