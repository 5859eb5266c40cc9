#pragma once

#include <functional>
#include <memory>

#include "base/error.h"
#include "cli/client_options.h"
#include "lockstep/v1/cluster_status.pb.h"
#include "lockstep/v1/inference.pb.h"

namespace lockstep {

// Blocking calls to a server's gRPC port. Many threads may share one.
class InferenceClient {
 public:
  using Listener = std::function<void(const v1::GenerateResponse&)>;

  static Result<std::unique_ptr<InferenceClient>> create(const ClientOptions& options);
  virtual ~InferenceClient() = default;

  virtual Result<v1::ModelInfoResponse> model_info() = 0;
  virtual Result<v1::StatusResponse> cluster_status() = 0;
  virtual Status generate(const v1::GenerateRequest& request, const Listener& listener) = 0;
  virtual Status chat(const v1::ChatRequest& request, const Listener& listener) = 0;
};

}  // namespace lockstep
