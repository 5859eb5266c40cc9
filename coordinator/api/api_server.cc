#include "coordinator/api/api_server.h"

#include "coordinator/api/generate/generator.h"
#include "coordinator/api/generate/limits.h"
#include "coordinator/api/grpc/grpc_server.h"
#include "coordinator/api/http/http_server.h"
#include "coordinator/api/openai/routes.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

class TwoPortServer final : public ApiServer {
 public:
  TwoPortServer(const ApiOptions& options, Dispatcher& dispatcher)
      : generator_(dispatcher, options.served_model_name), routes_(generator_, options.api_keys) {}

  ~TwoPortServer() override {
    generator_.refuse_new_requests();
    generator_.fail_open_requests(unavailable("the server is shutting down").value());
    generator_.wait_for_open_requests(1s);  // for clients to be told so
    if (http_) http_->stop();
    grpc_.reset();
    generator_.pool().wait_until_idle();  // its tasks may still wake the HTTP server
  }

  Status listen(const ApiOptions& options) {
    LS_ASSIGN(http_, HttpServer::start({options.host, options.port, kMaxRequestBytes}, routes_));
    LS_ASSIGN(grpc_, GrpcServer::start({http_->address(), options.grpc_port, options.api_keys,
                                        options.cluster_status},
                                       generator_));
    return {};
  }

  int port() const override { return http_->port(); }
  int grpc_port() const override { return grpc_->port(); }

  Status serve_model(const ApiModel& model) override {
    LS_ASSIGN(auto served,
              ServedModel::load(model.spec, model.tokenizer_path, model.chat_template));
    generator_.set_model(std::move(served));
    return {};
  }

  bool drain(std::chrono::milliseconds patience) override {
    generator_.refuse_new_requests();
    return generator_.wait_for_open_requests(patience);
  }

 private:
  Generator generator_;
  HttpRoutes routes_;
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
