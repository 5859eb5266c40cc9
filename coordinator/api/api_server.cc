#include "coordinator/api/api_server.h"

#include <sys/resource.h>

#include <algorithm>

#include "coordinator/api/anthropic/routes.h"
#include "coordinator/api/generate/generator.h"
#include "coordinator/api/generate/limits.h"
#include "coordinator/api/grpc/grpc_server.h"
#include "coordinator/api/http/http_server.h"
#include "coordinator/api/openai/routes.h"
#include "coordinator/api/status_page/routes.h"
#include "system/log.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr int kDefaultConnections = 8192;

// Each connection is a descriptor. With none left, neither a probe nor a worker could connect.
Result<int> connections_per_port(std::optional<int> wanted) {
  constexpr int64_t kForOthers = 256 + HttpServer::kSpareConnections;  // workers and files
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const auto descriptors = static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, 1 << 30));
  const auto most = static_cast<int>(std::max<int64_t>((descriptors - kForOthers) / 2, 1));
  if (wanted && *wanted > most) {
    return invalid("--max-connections {} is too many for `ulimit -n` {}, which allows {} a port",
                   *wanted, descriptors, most);
  }
  if (wanted || kDefaultConnections <= most) return wanted.value_or(kDefaultConnections);
  log_warning("lowered --max-connections to {}, the most that `ulimit -n` {} allows", most,
              descriptors);
  return most;
}

class TwoPortServer final : public ApiServer {
 public:
  TwoPortServer(const ApiOptions& options, Dispatcher& dispatcher)
      : generator_(dispatcher, options.served_model_name,
                   {options.vllm_metrics, options.worker_metrics}),
        openai_(generator_, options.api_keys),
        page_(generator_, options.api_keys, options.cluster_status, openai_),
        routes_(generator_, options.api_keys, page_) {}

  ~TwoPortServer() override {
    generator_.refuse_new_requests();
    generator_.fail_open_requests(unavailable("the server is shutting down").value());
    generator_.wait_for_open_requests(1s);  // for clients to be told so
    if (http_) http_->stop();
    grpc_.reset();
    generator_.pool().wait_until_idle();  // its tasks may still wake the HTTP server
  }

  Status listen(const ApiOptions& options) {
    LS_ASSIGN(const int connections, connections_per_port(options.max_connections));
    LS_ASSIGN(http_, HttpServer::start({.host = options.host,
                                        .port = options.port,
                                        .max_body_bytes = kMaxRequestBytes,
                                        .max_held_bytes = kMaxUnfinishedBytes,
                                        .max_connections = connections,
                                        .receive_timeout = options.receive_timeout,
                                        .tls = options.tls,
                                        .allowed_origins = options.allowed_origins},
                                       routes_));
    LS_ASSIGN(grpc_, GrpcServer::start({.address = http_->address(),
                                        .port = options.grpc_port,
                                        .api_keys = options.api_keys,
                                        .cluster_status = options.cluster_status,
                                        .tls = options.tls,
                                        .max_connections = connections,
                                        .receive_timeout = options.receive_timeout,
                                        .connection_age = options.grpc_connection_age},
                                       generator_));
    return {};
  }

  int port() const override { return http_->port(); }
  int grpc_port() const override { return grpc_->port(); }

  Status serve_model(const ApiModel& model) override {
    LS_ASSIGN(auto served, ServedModel::load(model.spec, model.tokenizer_path, model.chat_template,
                                             model.settings));
    generator_.set_model(std::move(served));
    return {};
  }

  void set_reuse(ConnectionReuse reuse) override { http_->set_reuse(reuse); }

  bool drain(std::chrono::milliseconds patience) override {
    generator_.refuse_new_requests();
    return generator_.wait_for_open_requests(patience);
  }

 private:
  Generator generator_;
  HttpRoutes openai_;
  StatusPageRoutes page_;
  AnthropicRoutes routes_;  // in front of those
  std::unique_ptr<HttpServer> http_;
  std::unique_ptr<GrpcServer> grpc_;
};

}  // namespace

Result<std::unique_ptr<ApiServer>> ApiServer::start(const ApiOptions& options,
                                                    Dispatcher& dispatcher) {
  for (const int port : {options.port, options.grpc_port}) {
    if (port < 0 || port > 65535) return invalid("a port must be 0 to 65535; got {}", port);
  }
  auto server = std::make_unique<TwoPortServer>(options, dispatcher);
  LS_TRY(server->listen(options));
  return server;
}

}  // namespace lockstep
