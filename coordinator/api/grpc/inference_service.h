#pragma once

#include <string>

#include "coordinator/api/generate/api_key.h"
#include "coordinator/api/generate/generator.h"
#include "lockstep/v1/inference.grpc.pb.h"

namespace lockstep {

class InferenceService final : public v1::Inference::CallbackService {
 public:
  using Context = grpc::CallbackServerContext;
  using StreamReactor = grpc::ServerWriteReactor<v1::GenerateResponse>;

  InferenceService(Generator& generator, ApiKeys api_keys);

  StreamReactor* Generate(Context* context, const v1::GenerateRequest* request) override;
  StreamReactor* Chat(Context* context, const v1::ChatRequest* request) override;
  grpc::ServerUnaryReactor* Tokenize(Context* context, const v1::TokenizeRequest* request,
                                     v1::TokenizeResponse* response) override;
  grpc::ServerUnaryReactor* ModelInfo(Context* context, const v1::ModelInfoRequest* request,
                                      v1::ModelInfoResponse* response) override;

 private:
  template <class Message>
  StreamReactor* stream(const Context& context, const Message& request);
  Status authorize(const Context& context) const;
  Status tokenize(const v1::TokenizeRequest& request, v1::TokenizeResponse& response) const;
  Status describe(const v1::ModelInfoRequest& request, v1::ModelInfoResponse& response) const;

  Generator& generator_;
  const ApiKeys api_keys_;
  TaskPool relay_{1};  // all of every stream's state belongs to this one thread
};

}  // namespace lockstep
