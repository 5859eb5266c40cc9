#include "coordinator/api/grpc/inference_service.h"

#include <memory>
#include <optional>
#include <utility>

#include "coordinator/api/generate/api_key.h"
#include "coordinator/api/generate/characters.h"
#include "coordinator/api/grpc/messages.h"

namespace lockstep {
namespace {

grpc::StatusCode code_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalid:
      return grpc::StatusCode::INVALID_ARGUMENT;
    case ErrorCode::kNotFound:
      return grpc::StatusCode::NOT_FOUND;
    case ErrorCode::kDenied:
      return grpc::StatusCode::UNAUTHENTICATED;
    case ErrorCode::kExhausted:
      return grpc::StatusCode::RESOURCE_EXHAUSTED;
    case ErrorCode::kUnavailable:
      return grpc::StatusCode::UNAVAILABLE;
    case ErrorCode::kInternal:
      break;
  }
  return grpc::StatusCode::INTERNAL;
}

// The message travels in metadata, of which clients take only 8 KB.
grpc::Status status_of(const Error& error) {
  return {code_of(error.code), std::string(shortened(error.message, 1024))};
}

grpc::Status status_of(const Status& status) {
  return status ? grpc::Status::OK : status_of(status.error());
}

// One Generate or Chat call. Every event hops to the relay thread, so it needs no lock, and the
// cluster's threads never serialise or send.
class Stream final : public InferenceService::StreamReactor {
 public:
  // It keeps itself until gRPC is done with it.
  static Stream* create(TaskPool& relay) {
    auto stream = std::make_shared<Stream>(relay);
    stream->self_ = stream;
    return stream.get();
  }

  explicit Stream(TaskPool& relay) : relay_(relay) {}

  void start(Generator& generator, size_t bytes, Generator::Reader read) {
    relay_.post([this, &generator, bytes, read = std::move(read)]() mutable {
      generation_ =
          generator.start(bytes, std::move(read), [&relay = relay_, weak = std::weak_ptr(self_)] {
            relay.post([weak] {
              if (const auto self = weak.lock()) self->advance();
            });
          });
    });
  }

  void refuse(const Error& error) {
    relay_.post([this, error] { finish(status_of(error)); });
  }

  // OnDone() is the last of these, and the relay keeps their order, so `this` is alive in each.
  void OnWriteDone(bool ok) override {
    relay_.post([this, ok] {
      writing_ = false;
      if (!ok) abandon();
      advance();
    });
  }

  void OnCancel() override {
    relay_.post([this] {
      abandon();
      advance();
    });
  }

  void OnDone() override {
    relay_.post([this] { const auto last_owner = std::move(self_); });
  }

 private:
  void abandon() {
    abandoned_ = true;
    generation_.reset();
  }

  void advance() {
    if (finished_ || writing_) return;
    if (abandoned_) return finish(grpc::Status::CANCELLED);
    while (!cutter_ || cutter_->done()) {
      if (cutter_ && cutter_->progress().last) {
        const std::optional<Error>& error = cutter_->progress().error;
        return finish(error ? status_of(*error) : grpc::Status::OK);
      }
      std::optional<AnswerProgress> progress = generation_->take();
      if (!progress) return;
      const bool opens_stream = !cutter_;
      cutter_.emplace(std::move(*progress), opens_stream);
    }
    cutter_->next(message_);
    writing_ = true;
    StartWrite(&message_);
  }

  void finish(const grpc::Status& status) {
    finished_ = true;
    Finish(status);
  }

  TaskPool& relay_;
  std::shared_ptr<Stream> self_;
  std::shared_ptr<Generation> generation_;
  std::optional<ResponseCutter> cutter_;
  v1::GenerateResponse message_;
  bool writing_ = false;
  bool abandoned_ = false;  // the client is gone
  bool finished_ = false;
};

}  // namespace

InferenceService::InferenceService(Generator& generator, ApiKeys api_keys)
    : generator_(generator), api_keys_(std::move(api_keys)) {}

template <class Message>
InferenceService::StreamReactor* InferenceService::stream(const Context& context,
                                                          const Message& request) {
  Stream* stream = Stream::create(relay_);
  if (const Status admitted = authorize(context); !admitted) {
    stream->refuse(admitted.error());
    return stream;
  }
  // A copy, since a cancelled call's message may be gone before the pool reads it.
  stream->start(generator_, request.ByteSizeLong(),
                [copy = std::make_shared<const Message>(request)] { return read_message(*copy); });
  return stream;
}

InferenceService::StreamReactor* InferenceService::Generate(Context* context,
                                                            const v1::GenerateRequest* request) {
  return stream(*context, *request);
}

InferenceService::StreamReactor* InferenceService::Chat(Context* context,
                                                        const v1::ChatRequest* request) {
  return stream(*context, *request);
}

grpc::ServerUnaryReactor* InferenceService::Tokenize(Context* context,
                                                     const v1::TokenizeRequest* request,
                                                     v1::TokenizeResponse* response) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  Status queued = authorize(*context);
  if (queued) {
    queued = generator_.enqueue(request->text().size(), [=, this] {
      reactor->Finish(context->IsCancelled() ? grpc::Status::CANCELLED
                                             : status_of(tokenize(*request, *response)));
    });
  }
  if (!queued) reactor->Finish(status_of(queued));
  return reactor;
}

grpc::ServerUnaryReactor* InferenceService::ModelInfo(Context* context,
                                                      const v1::ModelInfoRequest* request,
                                                      v1::ModelInfoResponse* response) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  const Status admitted = authorize(*context);
  reactor->Finish(status_of(admitted ? describe(*request, *response) : admitted));
  return reactor;
}

Status InferenceService::authorize(const Context& context) const {
  const auto& metadata = context.client_metadata();
  const auto found = metadata.find("authorization");
  if (found == metadata.end()) return check_api_key(api_keys_, {});
  return check_api_key(api_keys_, {found->second.data(), found->second.size()});
}

Status InferenceService::tokenize(const v1::TokenizeRequest& request,
                                  v1::TokenizeResponse& response) const {
  LS_ASSIGN(const Serving serving, generator_.serving(request.model()));
  const bool add_special = !request.has_add_special_tokens() || request.add_special_tokens();
  LS_ASSIGN(const auto ids, serving.model->encode(request.text(), add_special));
  response.mutable_token_ids()->Add(ids.begin(), ids.end());
  return {};
}

Status InferenceService::describe(const v1::ModelInfoRequest& request,
                                  v1::ModelInfoResponse& response) const {
  LS_ASSIGN(const Serving serving, generator_.serving(request.model()));
  const ServedModel& model = *serving.model;
  response.set_model(generator_.model_name());
  response.set_model_type(model.type());
  response.set_vocab_size(model.vocab_size());
  response.set_max_model_len(serving.max_model_len);
  response.mutable_eos_token_ids()->Add(model.eos_ids().begin(), model.eos_ids().end());
  response.set_has_tokenizer(model.tokenizer() != nullptr);
  response.set_has_chat_template(model.has_chat_template());
  response.set_system_fingerprint(serving.fingerprint);
  return {};
}

}  // namespace lockstep
