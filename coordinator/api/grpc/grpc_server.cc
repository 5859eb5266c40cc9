#include "coordinator/api/grpc/grpc_server.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "coordinator/api/grpc/rpc_server.h"
#include "coordinator/api/grpc/services.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

class InferenceServer final : public GrpcServer {
 public:
  // The health of `followers` follows the generator's readiness.
  InferenceServer(Generator& generator, std::unique_ptr<RpcServer> server,
                  std::vector<std::string> followers)
      : generator_(generator), server_(std::move(server)), followers_(std::move(followers)) {
    publish(false);
    generator_.observe_readiness([this](bool ready) { publish(ready); });
    watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  }

  ~InferenceServer() override {
    watcher_.request_stop();
    watcher_.join();
    generator_.observe_readiness({});
  }

  int port() const override { return server_->port(); }

 private:
  void publish(bool ready) {
    if (std::exchange(published_, ready) == ready) return;
    for (const std::string& name : followers_) server_->set_health(name, ready);
  }

  // Looks regularly, so that health follows the cluster when nobody else does.
  void watch(const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    const auto stopping = [&] { return stop.stop_requested(); };
    for (uint64_t look = 0; !stopped.wait_for(lock, stop, 50ms, stopping); ++look) {
      generator_.view();
      if (look % 20 == 0) server_->check_time();
    }
  }

  Generator& generator_;
  const std::unique_ptr<RpcServer> server_;
  const std::vector<std::string> followers_;
  std::optional<bool> published_;
  std::jthread watcher_;
};

}  // namespace

Result<std::unique_ptr<GrpcServer>> GrpcServer::start(const Options& options,
                                                      Generator& generator) {
  std::vector<RpcService> services{inference_service(generator), kserve_service(generator)};
  std::vector<std::string> followers{"", services[0].name, services[1].name};
  if (options.cluster_status) services.push_back(status_service(options.cluster_status));
  const RpcServer::Options port{.address = options.address,
                                .port = options.port,
                                .api_keys = options.api_keys,
                                .tls = options.tls,
                                .limits = {.connections = options.max_connections,
                                           .request_time = options.receive_timeout,
                                           .connection_age = options.connection_age}};
  LS_ASSIGN(auto server, RpcServer::start(port, std::move(services)));
  return std::make_unique<InferenceServer>(generator, std::move(server), std::move(followers));
}

}  // namespace lockstep
