#include "cli/inference_client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "lockstep/v1/cluster_status.grpc.pb.h"
#include "lockstep/v1/inference.grpc.pb.h"

namespace lockstep {
namespace {

std::shared_ptr<grpc::Channel> open_channel(const std::string& address,
                                            const std::optional<TlsFiles>& tls) {
  grpc::ChannelArguments arguments;
  // gRPC would send even these to the proxy that the environment names.
  if (address.starts_with("127.") || address.starts_with("localhost:") ||
      address.starts_with("[::1]")) {
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  }
  // With no authority, gRPC trusts those of the system.
  const auto credentials = tls ? grpc::SslCredentials({tls->authority, tls->key, tls->certificate})
                               : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel(address, credentials, arguments);
}

class GrpcClient final : public InferenceClient {
 public:
  GrpcClient(const std::string& address, std::string api_key, const std::optional<TlsFiles>& tls)
      : address_(address),
        api_key_(std::move(api_key)),
        channel_(open_channel(address, tls)),
        stub_(channel_) {}

  Result<v1::ModelInfoResponse> model_info() override {
    grpc::ClientContext context;
    authorize(context);
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(30));
    v1::ModelInfoResponse response;
    LS_TRY(check(stub_.ModelInfo(&context, {}, &response)));
    return response;
  }

  Result<v1::StatusResponse> cluster_status() override {
    grpc::ClientContext context;
    authorize(context);
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(30));
    v1::StatusResponse response;
    LS_TRY(check(v1::Cluster::Stub(channel_).Status(&context, {}, &response)));
    return response;
  }

  Status generate(const v1::GenerateRequest& request, const Listener& listener) override {
    grpc::ClientContext context;
    authorize(context);
    return relay(*stub_.Generate(&context, request), listener);
  }

  Status chat(const v1::ChatRequest& request, const Listener& listener) override {
    grpc::ClientContext context;
    authorize(context);
    return relay(*stub_.Chat(&context, request), listener);
  }

 private:
  void authorize(grpc::ClientContext& context) const {
    if (!api_key_.empty()) context.AddMetadata("authorization", "Bearer " + api_key_);
  }

  Status relay(grpc::ClientReader<v1::GenerateResponse>& reader, const Listener& listener) const {
    for (v1::GenerateResponse response; reader.Read(&response);) listener(response);
    return check(reader.Finish());
  }

  Status check(const grpc::Status& status) const {
    const std::string message = status.error_message();
    switch (status.error_code()) {
      case grpc::StatusCode::OK:
        return {};
      case grpc::StatusCode::INVALID_ARGUMENT:
        return invalid("{}", message);
      case grpc::StatusCode::UNAUTHENTICATED:
        return denied("{}: give its key with --api-key", message);
      case grpc::StatusCode::RESOURCE_EXHAUSTED:
        return exhausted("{}", message);
      case grpc::StatusCode::UNAVAILABLE:
      case grpc::StatusCode::DEADLINE_EXCEEDED:
        return unavailable("no answer from the gRPC port {} (--address): {}", address_, message);
      default:
        return internal_error("{}: {}", address_, message);
    }
  }

  const std::string address_;
  const std::string api_key_;
  const std::shared_ptr<grpc::Channel> channel_;
  v1::Inference::Stub stub_;
};

}  // namespace

Result<std::unique_ptr<InferenceClient>> InferenceClient::create(const ClientOptions& options) {
  const std::string& address = options.address;
  if (address.starts_with("http://") || address.starts_with("https://")) {
    return invalid("--address takes the gRPC port as HOST:PORT, not the URL {}", address);
  }
  // gRPC aborts on metadata that it cannot send.
  if (!std::ranges::all_of(options.api_key, [](char c) { return c >= ' ' && c <= '~'; })) {
    return invalid("--api-key must be printable ASCII");
  }
  std::optional<TlsFiles> tls;
  if (options.ssl || options.tls.any()) {
    LS_ASSIGN(tls,
              read_tls_files(options.tls, {"--ssl-certfile", "--ssl-keyfile", "--ssl-ca-certs"}));
  }
  return std::make_unique<GrpcClient>(address, options.api_key, tls);
}

}  // namespace lockstep
