#include "coordinator/api/grpc/rpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/codegen/server_callback_handlers.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <deque>
#include <utility>

#include "coordinator/api/generate/limits.h"
#include "coordinator/api/grpc/call.h"
#include "coordinator/api/grpc/connection_gate.h"
#include "grpc/health/v1/health.pb.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxCallsOfConnection = 8192;
// Of gRPC's buffers. Past it, gRPC slows senders down, and then cancels calls.
constexpr size_t kMaxBufferBytes = size_t{1} << 30;
constexpr int kMaxReflectionThreads = 64;  // each open reflection call holds one

// Registers methods in the way that generated code does.
class RawService final : public grpc::Service {
 public:
  RawService(RpcService service, RpcCalls& calls) : service_(std::move(service)) {
    using Handler = grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, grpc::ByteBuffer>;
    int index = 0;
    for (const RpcMethod& method : service_.methods) {
      const std::string& path = paths_.emplace_back("/" + service_.name + "/" + method.name);
      AddMethod(new grpc::internal::RpcServiceMethod(
          path.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
      MarkMethodRawCallback(index++, new Handler([&](grpc::CallbackServerContext* context) {
                              return calls.open(*context, method);
                            }));
    }
  }

 private:
  const RpcService service_;
  std::deque<std::string> paths_;
};

std::shared_ptr<grpc::ServerCredentials> credentials_of(const TlsFiles& tls) {
  if (!tls.any()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls.authority.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                            : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.authority;
  options.pem_key_cert_pairs.push_back({tls.key, tls.certificate});
  return grpc::SslServerCredentials(options);
}

void set_limits(const RpcLimits& limits, grpc::ServerBuilder& builder) {
  const auto set_time = [&](const char* name, std::chrono::milliseconds time) {
    builder.AddChannelArgument(name, static_cast<int>(time.count()));
  };
  set_time(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, limits.request_time);
  set_time(GRPC_ARG_MAX_CONNECTION_IDLE_MS, limits.idle_time);
  if (limits.connection_age) set_time(GRPC_ARG_MAX_CONNECTION_AGE_MS, *limits.connection_age);
  // Pings find clients that vanished without closing, and clients may send their own.
  set_time(GRPC_ARG_KEEPALIVE_TIME_MS, 60s);
  set_time(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 240s);
  set_time(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1s);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsOfConnection);
  builder.SetMaxReceiveMessageSize(static_cast<int>(kMaxRequestBytes));
  // decode_request() does it, and stops at the limit.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(kMaxBufferBytes).SetMaxThreads(kMaxReflectionThreads));
}

class GuardedServer final : public RpcServer {
 public:
  explicit GuardedServer(const Options& options) : calls_(options.api_keys, options.limits) {}

  ~GuardedServer() override {
    gate_.reset();
    if (server_) server_->Shutdown(std::chrono::system_clock::now() + 200ms);
  }

  Status listen(const Options& options, std::vector<RpcService> services) {
    LS_ASSIGN(gate_, ConnectionGate::bind(options.address, options.port));
    grpc::EnableDefaultHealthCheckService(true);
    google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    set_limits(options.limits, builder);
    for (RpcService& service : services) {
      builder.RegisterService(&services_.emplace_back(std::move(service), calls_));
    }
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        credentials_of(options.tls));
    server_ = builder.BuildAndStart();
    if (!server_) return internal_error("the gRPC server did not start");
    set_health("", false);
    gate_->start(options.limits.connections, [this](int socket) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
      connection.fd = socket;
      acceptor_->HandleNewConnection(&connection);
    });
    return {};
  }

  int port() const override { return gate_->port(); }

  void set_health(const std::string& service, bool serving) override {
    server_->GetHealthCheckService()->SetServingStatus(service, serving);
  }

  void check_time() override { calls_.check_time(); }

 private:
  std::deque<RawService> services_;
  RpcCalls calls_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<ConnectionGate> gate_;
};

}  // namespace

Result<std::unique_ptr<RpcServer>> RpcServer::start(const Options& options,
                                                    std::vector<RpcService> services) {
  auto server = std::make_unique<GuardedServer>(options);
  LS_TRY(server->listen(options, std::move(services)));
  return server;
}

}  // namespace lockstep
