#include "coordinator/api/openai/generation_reply.h"

#include <ctime>
#include <utility>

#include "coordinator/api/openai/pooled_reply.h"
#include "coordinator/api/openai/reply_writer.h"

namespace lockstep {
namespace {

class OpenAiTranslator final : public Translator {
 public:
  OpenAiTranslator(Generator& generator, Endpoint endpoint)
      : header_{.format = {.endpoint = endpoint},
                .id = fmt::format("{}-{:014x}{:014x}",
                                  endpoint == Endpoint::kChat ? "chatcmpl" : "cmpl",
                                  generator.draw_number(), generator.draw_number()),
                .created = std::time(nullptr),
                .model = generator.model_name()} {}

  const std::string& id() const override { return header_.id; }

  Result<GenerationRequest> read(std::string_view body) override {
    LS_ASSIGN(OpenAiRequest request, read_openai_request(header_.format.endpoint, body));
    header_.format = request.format;
    return std::move(request.generation);
  }

  HttpPart write(const AnswerProgress& progress, bool begun) override {
    return write_reply(header_, progress, begun);
  }

 private:
  // Its format is set before the generation has a plan, and only a plan's progress reads it.
  ReplyHeader header_;
};

}  // namespace

std::unique_ptr<HttpReply> start_generation_reply(Generator& generator, Endpoint endpoint,
                                                  std::string body, HttpHandler::Wake wake) {
  return start_generation_reply(generator, std::make_shared<OpenAiTranslator>(generator, endpoint),
                                std::move(body), std::move(wake));
}

}  // namespace lockstep
