#include "coordinator/api/openai/pooled_reply.h"

#include <atomic>
#include <utility>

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

// A part that the pool is writing.
struct DeferredPart {
  HttpPart part;
  std::atomic<bool> written = false;

  void set(HttpPart value) {
    part = std::move(value);
    written = true;
  }
};

class GenerationReply final : public HttpReply {
 public:
  GenerationReply(Generator& generator, std::shared_ptr<Translator> translator, std::string body,
                  HttpHandler::Wake wake)
      : generator_(generator), wake_(std::move(wake)), translator_(std::move(translator)) {
    const size_t bytes = body.size();
    generation_ = generator.start(
        bytes, [reader = translator_, body = std::move(body)] { return reader->read(body); }, wake_,
        translator_->id());
  }

  std::optional<HttpPart> poll() override {
    if (deferred_) {
      if (!deferred_->written) return std::nullopt;
      return std::move(std::exchange(deferred_, nullptr)->part);
    }
    std::optional<AnswerProgress> progress = generation_->take();
    if (!progress) return std::nullopt;
    const bool begun = std::exchange(begun_, true);
    if (work_to_write(*progress) <= kMostInlineEntries) return translator_->write(*progress, begun);
    deferred_ = std::make_shared<DeferredPart>();
    generator_.pool().post([translator = translator_, progress = std::move(*progress), begun,
                            deferred = deferred_, wake = wake_] {
      deferred->set(translator->write(progress, begun));
      wake();
    });
    return std::nullopt;
  }

 private:
  Generator& generator_;
  HttpHandler::Wake wake_;
  std::shared_ptr<Translator> translator_;
  std::shared_ptr<Generation> generation_;
  std::shared_ptr<DeferredPart> deferred_;
  bool begun_ = false;
};

class TaskReply final : public HttpReply {
 public:
  explicit TaskReply(std::shared_ptr<DeferredPart> deferred) : deferred_(std::move(deferred)) {}

  std::optional<HttpPart> poll() override {
    if (!deferred_->written.exchange(false)) return std::nullopt;
    return std::move(deferred_->part);
  }

 private:
  std::shared_ptr<DeferredPart> deferred_;
};

}  // namespace

std::unique_ptr<HttpReply> start_generation_reply(Generator& generator,
                                                  std::shared_ptr<Translator> translator,
                                                  std::string body, HttpHandler::Wake wake) {
  return std::make_unique<GenerationReply>(generator, std::move(translator), std::move(body),
                                           std::move(wake));
}

std::unique_ptr<HttpReply> start_task_reply(Generator& generator,
                                            std::function<Result<HttpPart>(std::string_view)> task,
                                            HttpPart (*refuse)(const Error&), std::string body,
                                            HttpHandler::Wake wake) {
  auto deferred = std::make_shared<DeferredPart>();
  const size_t bytes = body.size();
  auto run = [task = std::move(task), refuse, body = std::move(body), wake = std::move(wake),
              weak = std::weak_ptr(deferred)] {
    const auto wanted = weak.lock();
    if (!wanted) return;  // the client has left
    Result<HttpPart> part = task(body);
    wanted->set(part ? std::move(*part) : refuse(part.error()));
    wake();
  };
  if (const Status queued = generator.enqueue(bytes, std::move(run)); !queued) {
    deferred->set(refuse(queued.error()));
  }
  return std::make_unique<TaskReply>(std::move(deferred));
}

}  // namespace lockstep
