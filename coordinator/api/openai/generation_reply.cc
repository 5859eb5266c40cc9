#include "coordinator/api/openai/generation_reply.h"

#include <atomic>
#include <ctime>
#include <utility>

#include "coordinator/api/openai/reply_writer.h"

namespace lockstep {
namespace {

// About a millisecond of formatting. More than this is kept off the server's thread.
constexpr int64_t kMostInlineEntries = 4096;

int64_t work_to_write(const AnswerProgress& progress) {
  int64_t entries = progress.entries;
  for (const ChoiceDelta& delta : progress.choices) {
    if (delta.first) entries += std::ssize(progress.plan->prompt_of(delta.index).ids) / 8;
  }
  return entries;
}

class GenerationReply final : public HttpReply {
 public:
  GenerationReply(Generator& generator, Endpoint endpoint, std::string body, HttpHandler::Wake wake)
      : generator_(generator), wake_(std::move(wake)) {
    header_->id =
        fmt::format("{}-{:014x}{:014x}", endpoint == Endpoint::kChat ? "chatcmpl" : "cmpl",
                    generator.draw_number(), generator.draw_number());
    header_->created = std::time(nullptr);
    header_->model = generator.model_name();
    const size_t bytes = body.size();
    auto read = [endpoint, body = std::move(body),
                 header = header_]() -> Result<GenerationRequest> {
      LS_ASSIGN(OpenAiRequest request, read_openai_request(endpoint, body));
      header->format = request.format;
      return std::move(request.generation);
    };
    generation_ = generator.start(bytes, std::move(read), wake_);
  }

  std::optional<HttpPart> poll() override {
    if (deferred_) {
      if (!deferred_->written) return std::nullopt;
      return std::move(std::exchange(deferred_, nullptr)->part);
    }
    std::optional<AnswerProgress> progress = generation_->take();
    if (!progress) return std::nullopt;
    const bool begun = std::exchange(begun_, true);
    if (work_to_write(*progress) <= kMostInlineEntries) {
      return write_reply(*header_, *progress, begun);
    }
    deferred_ = std::make_shared<Deferred>();
    generator_.pool().post([header = header_, progress = std::move(*progress), begun,
                            deferred = deferred_, wake = wake_] {
      deferred->part = write_reply(*header, progress, begun);
      deferred->written = true;
      wake();
    });
    return std::nullopt;
  }

 private:
  // A part that the pool is writing.
  struct Deferred {
    HttpPart part;
    std::atomic<bool> written = false;
  };

  Generator& generator_;
  HttpHandler::Wake wake_;
  // The pool sets its format before the generation has a plan, and only a plan's progress reads it.
  std::shared_ptr<ReplyHeader> header_ = std::make_shared<ReplyHeader>();
  std::shared_ptr<Generation> generation_;
  std::shared_ptr<Deferred> deferred_;
  bool begun_ = false;
};

}  // namespace

std::unique_ptr<HttpReply> start_generation_reply(Generator& generator, Endpoint endpoint,
                                                  std::string body, HttpHandler::Wake wake) {
  return std::make_unique<GenerationReply>(generator, endpoint, std::move(body), std::move(wake));
}

}  // namespace lockstep
