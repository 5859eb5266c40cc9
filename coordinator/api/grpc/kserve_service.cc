#include <deque>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "coordinator/api/generate/characters.h"
#include "coordinator/api/grpc/kserve_tensors.h"
#include "coordinator/api/grpc/services.h"
#include "coordinator/api/grpc/unary.h"
#include "coordinator/text/tokenizer/unicode.h"

namespace lockstep {
namespace {

using namespace inference;

constexpr char kName[] = "lockstep";
// Open on one stream. Further requests stay with the client until one of these was answered.
constexpr size_t kMaxStreamRequests = 1024;

// One request of ModelInfer or ModelStreamInfer.
class Exchange {
 public:
  Exchange(Generator& generator, const RpcRequest& request, bool may_stream, Responder::Wake wake)
      : model_(generator.model_name()),
        id_(shortened(request.as<ModelInferRequest>().id(), kMaxKserveIdBytes)),
        form_(read_reply_form(request.as<ModelInferRequest>())) {
    const auto read = [request, may_stream, form = form_]() -> Result<GenerationRequest> {
      LS_TRY(form);
      return read_message(request.as<ModelInferRequest>(), may_stream);
    };
    generation_ = generator.start(request.bytes, read, std::move(wake), id_);
  }

  std::optional<AnswerProgress> take() { return generation_->take(); }
  bool wants_empty_final() const { return form_ && form_->empty_final; }

  void write_head(ModelInferResponse& response) const {
    response.set_model_name(model_);
    response.set_model_version(kKserveModelVersion);
    response.set_id(id_);
  }

  void write(const AnswerProgress& progress, ModelInferResponse& response) {
    write_outputs(*form_, progress, response);
    if (std::exchange(begun_, true)) return;
    auto& parameters = *response.mutable_parameters();
    parameters["seed"].set_int64_param(static_cast<int64_t>(progress.plan->sampling.seed));
    parameters["system_fingerprint"].set_string_param(progress.plan->serving.fingerprint);
  }

 private:
  const std::string& model_;
  const std::string id_;
  Result<KserveReplyForm> form_;  // an error comes back through the generation, which counts it
  std::shared_ptr<Generation> generation_;
  bool begun_ = false;
};

class WholeInfer final : public Responder {
 public:
  WholeInfer(Generator& generator, Wake wake) : generator_(generator), wake_(std::move(wake)) {}

  void add(RpcRequest request) override { exchange_.emplace(generator_, request, false, wake_); }

  Result<const ProtoMessage*> next() override {
    const auto progress = exchange_ ? exchange_->take() : std::nullopt;
    if (!progress) return nullptr;
    if (progress->error) return Failure(*progress->error);
    exchange_->write_head(response_);
    exchange_->write(*progress, response_);
    answered_ = true;
    return &response_;
  }

  bool idle() const override { return answered_; }

 private:
  Generator& generator_;
  const Wake wake_;
  std::optional<Exchange> exchange_;
  ModelInferResponse response_;
  bool answered_ = false;
};

// The requests of a stream that have news, in the order in which they got it. Thread-safe.
class NewsQueue {
 public:
  void push(uint64_t key) {
    const std::lock_guard lock(mutex_);
    keys_.push_back(key);
  }

  std::optional<uint64_t> pop() {
    const std::lock_guard lock(mutex_);
    if (keys_.empty()) return std::nullopt;
    const uint64_t key = keys_.front();
    keys_.pop_front();
    return key;
  }

 private:
  std::mutex mutex_;
  std::deque<uint64_t> keys_;
};

// Clients cannot parse a response with a string that is not UTF-8.
std::string error_text(const Error& error) {
  const std::string_view text = shortened(error.message, 4096);
  return std::string(text.substr(0, bpe::find_invalid_utf8(text).value_or(text.size())));
}

// News is taken only when the client can be sent it, so what a slow client has not read stays in
// the generations, within their limits, and keeps them open.
class StreamInfer final : public Responder {
 public:
  StreamInfer(Generator& generator, Wake wake) : generator_(generator), wake_(std::move(wake)) {}

  bool has_room() const override { return open_.size() < kMaxStreamRequests; }

  void add(RpcRequest request) override {
    const uint64_t key = added_++;
    open_.try_emplace(key, generator_, request, true, [key, news = news_, wake = wake_] {
      news->push(key);
      wake();
    });
  }

  Result<const ProtoMessage*> next() override {
    if (!outbox_.empty()) outbox_.pop_front();
    while (outbox_.empty()) {
      if (const auto key = std::exchange(answered_, std::nullopt)) open_.erase(*key);
      const std::optional<uint64_t> key = news_->pop();
      if (!key) return nullptr;
      relay(*key);
    }
    return &outbox_.front();
  }

  bool idle() const override { return open_.empty(); }

 private:
  void relay(uint64_t key) {
    const auto found = open_.find(key);
    if (found == open_.end()) return;
    Exchange& exchange = found->second;
    const std::optional<AnswerProgress> progress = exchange.take();
    if (!progress) return;
    const bool ends_apart = progress->error || (progress->last && exchange.wants_empty_final());
    if (!progress->choices.empty() && (!progress->error || progress->plan->options.stream)) {
      auto& response = add_response(exchange, progress->last && !ends_apart);
      exchange.write(*progress, *response.mutable_infer_response());
    }
    if (ends_apart) add_response(exchange, true);
    if (progress->error) outbox_.back().set_error_message(error_text(*progress->error));
    if (progress->last) answered_ = key;
  }

  ModelStreamInferResponse& add_response(const Exchange& exchange, bool last) {
    ModelInferResponse& response = *outbox_.emplace_back().mutable_infer_response();
    exchange.write_head(response);
    (*response.mutable_parameters())["triton_final_response"].set_bool_param(last);
    return outbox_.back();
  }

  Generator& generator_;
  const Wake wake_;
  const std::shared_ptr<NewsQueue> news_ = std::make_shared<NewsQueue>();
  std::unordered_map<uint64_t, Exchange> open_;
  uint64_t added_ = 0;
  std::deque<ModelStreamInferResponse> outbox_;  // of one request; the first is being sent
  std::optional<uint64_t> answered_;  // stays open, for a drain to wait on, until `outbox_` is sent
};

// Works before the model has loaded.
template <class Query>
Status check_model(const Generator& generator, const Query& query) {
  const auto serving = generator.serving(query.name());
  if (!serving && serving.error().code == ErrorCode::kNotFound) return Failure(serving.error());
  return check_kserve_version(query.version());
}

Status server_live(const ServerLiveRequest&, ServerLiveResponse& response) {
  response.set_live(true);
  return {};
}

Status server_ready(const Generator& generator, const ServerReadyRequest&,
                    ServerReadyResponse& response) {
  response.set_ready(generator.view().ready);
  return {};
}

// An unknown model is not an error, whose message would give the served one away without a key.
Status model_ready(const Generator& generator, const ModelReadyRequest& request,
                   ModelReadyResponse& response) {
  response.set_ready(check_model(generator, request) && generator.view().ready);
  return {};
}

Status server_metadata(const Generator& generator, const ServerMetadataRequest&,
                       ServerMetadataResponse& response) {
  response.set_name(kName);
  response.set_version(generator.view().build);
  response.add_extensions("model_configuration");
  response.add_extensions("parameters");
  return {};
}

Status model_metadata(const Generator& generator, const ModelMetadataRequest& request,
                      ModelMetadataResponse& response) {
  LS_TRY(check_model(generator, request));
  response.set_name(generator.model_name());
  response.add_versions(kKserveModelVersion);
  response.set_platform(kName);
  describe_tensors(response);
  return {};
}

Status model_config(const Generator& generator, const ModelConfigRequest& request,
                    ModelConfigResponse& response) {
  LS_TRY(check_model(generator, request));
  auto& config = *response.mutable_config();
  config.set_name(generator.model_name());
  config.set_platform(kName);
  config.set_backend(kName);
  config.mutable_model_transaction_policy()->set_decoupled(true);
  describe_tensors(config);
  return {};
}

template <class In, class Out>
RpcMethod query(const char* name, Status (*answer)(const Generator&, const In&, Out&),
                const Generator& generator) {
  return unary_method<In, Out>(name, std::bind_front(answer, std::cref(generator)));
}

RpcMethod without_key(RpcMethod method) {
  method.needs_key = false;
  return method;
}

template <class Infer>
RpcMethod infer(const char* name, bool many_requests, Generator& generator) {
  const auto open = [&generator](Responder::Wake wake) {
    return std::make_unique<Infer>(generator, std::move(wake));
  };
  return {name, &ModelInferRequest::default_instance(), open, many_requests};
}

}  // namespace

RpcService kserve_service(Generator& generator) {
  return {
      "inference.GRPCInferenceService",
      {without_key(unary_method<ServerLiveRequest, ServerLiveResponse>("ServerLive", server_live)),
       without_key(query("ServerReady", server_ready, generator)),
       without_key(query("ModelReady", model_ready, generator)),
       query("ServerMetadata", server_metadata, generator),
       query("ModelMetadata", model_metadata, generator),
       query("ModelConfig", model_config, generator),
       infer<WholeInfer>("ModelInfer", false, generator),
       infer<StreamInfer>("ModelStreamInfer", true, generator)}};
}

}  // namespace lockstep
