#include "coordinator/api/grpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "coordinator/api/generate/limits.h"
#include "coordinator/api/grpc/inference_service.h"
#include "coordinator/api/grpc/status_service.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

class InferenceServer final : public GrpcServer {
 public:
  InferenceServer(Generator& generator, const Options& options)
      : generator_(generator), service_(generator, options.api_keys) {
    if (options.cluster_status) status_.emplace(options.cluster_status, options.api_keys);
  }

  ~InferenceServer() override {
    if (!server_) return;
    watcher_.request_stop();
    watcher_.join();
    generator_.observe_readiness({});
    server_->Shutdown(std::chrono::system_clock::now() + 200ms);
  }

  Status listen(const std::string& target) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    // With SO_REUSEPORT, a second server on this port would silently take half of the calls.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // Pings find clients that vanished without closing, and clients may send their own.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 240'000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000);
    builder.SetMaxReceiveMessageSize(static_cast<int>(kMaxRequestBytes));
    builder.AddListeningPort(target, grpc::InsecureServerCredentials(), &port_);
    builder.RegisterService(&service_);
    if (status_) builder.RegisterService(&*status_);
    server_ = builder.BuildAndStart();
    if (!server_) return unavailable("cannot listen for gRPC on {}: is the port in use?", target);
    publish(false);
    generator_.observe_readiness([this](bool ready) { publish(ready); });
    watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
    return {};
  }

  int port() const override { return port_; }

 private:
  void publish(bool ready) {
    if (std::exchange(published_, ready) == ready) return;
    for (const char* name : {"", v1::Inference::service_full_name()}) {
      server_->GetHealthCheckService()->SetServingStatus(name, ready);
    }
  }

  // Looks regularly, so that health follows the cluster when nobody else does.
  void watch(const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    while (!stopped.wait_for(lock, stop, 50ms, [&] { return stop.stop_requested(); })) {
      generator_.view();
    }
  }

  Generator& generator_;
  InferenceService service_;
  std::optional<StatusService> status_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
  std::optional<bool> published_;
  std::jthread watcher_;
};

}  // namespace

Result<std::unique_ptr<GrpcServer>> GrpcServer::start(const Options& options,
                                                      Generator& generator) {
  const bool ipv6 = options.address.find(':') != std::string::npos;
  auto server = std::make_unique<InferenceServer>(generator, options);
  LS_TRY(server->listen(ipv6 ? fmt::format("[{}]:{}", options.address, options.port)
                             : fmt::format("{}:{}", options.address, options.port)));
  return server;
}

}  // namespace lockstep
