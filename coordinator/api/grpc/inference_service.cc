#include <memory>
#include <optional>
#include <utility>

#include "coordinator/api/grpc/messages.h"
#include "coordinator/api/grpc/response_cutter.h"
#include "coordinator/api/grpc/services.h"
#include "coordinator/api/grpc/unary.h"

namespace lockstep {
namespace {

// One Generate or Chat call.
template <class In>
class AnswerStream final : public Responder {
 public:
  static RpcMethod method(std::string name, Generator& generator) {
    return {std::move(name), &In::default_instance(), [&generator](Wake wake) {
              return std::make_unique<AnswerStream>(generator, std::move(wake));
            }};
  }

  AnswerStream(Generator& generator, Wake wake) : generator_(generator), wake_(std::move(wake)) {}

  void add(RpcRequest request) override {
    continuous_usage_ = request.as<In>().options().continuous_usage_stats();
    generation_ = generator_.start(
        request.bytes, [request] { return read_message(request.as<In>()); }, wake_);
  }

  std::string request_id() const override { return generation_->id(); }

  Result<const ProtoMessage*> next() override {
    while (!cutter_ || cutter_->done()) {
      if (idle() && cutter_->progress().error) return Failure(*cutter_->progress().error);
      if (idle() || !generation_) return nullptr;
      std::optional<AnswerProgress> progress = generation_->take();
      if (!progress) return nullptr;
      const bool opens_stream = !cutter_;
      cutter_.emplace(std::move(*progress), opens_stream, continuous_usage_);
    }
    cutter_->next(message_);
    return &message_;
  }

  bool idle() const override { return cutter_ && cutter_->done() && cutter_->progress().last; }

 private:
  Generator& generator_;
  const Wake wake_;
  bool continuous_usage_ = false;
  std::shared_ptr<Generation> generation_;
  std::optional<ResponseCutter> cutter_;
  v1::GenerateResponse message_;
};

Status tokenize(const Generator& generator, const v1::TokenizeRequest& request,
                v1::TokenizeResponse& response) {
  LS_ASSIGN(const Serving serving, generator.serving(request.model()));
  LS_ASSIGN(const GenerationRequest asked, read_message(request));
  LS_ASSIGN(const TokenizedPrompt prompt,
            serving.model->tokenize(asked.prompts.front(), asked.options.add_special_tokens));
  response.mutable_token_ids()->Add(prompt.ids.begin(), prompt.ids.end());
  return {};
}

Status detokenize(const Generator& generator, const v1::DetokenizeRequest& request,
                  v1::DetokenizeResponse& response) {
  LS_ASSIGN(const Serving serving, generator.serving(request.model()));
  const std::span<const TokenId> ids(request.token_ids().data(), request.token_ids().size());
  LS_TRY(serving.model->check_ids(ids, "token_ids"));
  LS_ASSIGN(*response.mutable_text(),
            serving.model->detokenize(ids, request.skip_special_tokens()));
  return {};
}

void write_defaults(const SamplingDefaults& defaults, v1::GenerationOptions& out) {
  out.set_temperature(static_cast<float>(defaults.temperature));
  out.set_top_k(std::max(defaults.top_k, 0));
  out.set_top_p(static_cast<float>(defaults.top_p));
  out.set_min_p(static_cast<float>(defaults.min_p));
  out.set_repetition_penalty(static_cast<float>(defaults.repetition_penalty));
  if (defaults.max_tokens > 0) out.set_max_tokens(defaults.max_tokens);
}

Status describe(const Generator& generator, const v1::ModelInfoRequest& request,
                v1::ModelInfoResponse& response) {
  LS_ASSIGN(const Serving serving, generator.serving(request.model()));
  const ServedModel& model = *serving.model;
  response.set_model(generator.model_name());
  response.set_model_type(model.type());
  response.set_vocab_size(model.vocab_size());
  response.set_max_model_len(serving.max_model_len);
  response.mutable_eos_token_ids()->Add(model.eos_ids().begin(), model.eos_ids().end());
  response.set_has_tokenizer(model.tokenizer() != nullptr);
  response.set_has_chat_template(model.has_chat_template());
  response.set_system_fingerprint(serving.fingerprint);
  write_defaults(model.sampling_defaults(), *response.mutable_defaults());
  return {};
}

}  // namespace

RpcService inference_service(Generator& generator) {
  return {"lockstep.v1.Inference",
          {AnswerStream<v1::GenerateRequest>::method("Generate", generator),
           AnswerStream<v1::ChatRequest>::method("Chat", generator),
           unary_method<v1::TokenizeRequest, v1::TokenizeResponse>(
               "Tokenize", std::bind_front(tokenize, std::cref(generator)), &generator),
           unary_method<v1::DetokenizeRequest, v1::DetokenizeResponse>(
               "Detokenize", std::bind_front(detokenize, std::cref(generator)), &generator),
           unary_method<v1::ModelInfoRequest, v1::ModelInfoResponse>(
               "ModelInfo", std::bind_front(describe, std::cref(generator)))}};
}

}  // namespace lockstep
