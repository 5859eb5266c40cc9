#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/error.h"
#include "coordinator/api/generate/api_key.h"
#include "coordinator/api/generate/generator.h"
#include "coordinator/core/cluster_status.h"
#include "system/tls_files.h"

namespace lockstep {

// The gRPC port: lockstep.v1.Inference, lockstep.v1.Cluster, KServe v2, health and reflection.
class GrpcServer {
 public:
  struct Options {
    std::string address;  // numeric
    int port = 0;         // 0 takes a free one
    ApiKeys api_keys;
    std::function<ClusterStatus()> cluster_status;  // as in ApiOptions
    // Contents, not paths. With a certificate the port speaks only TLS; with an authority too, it
    // admits only clients whose certificates that signed.
    TlsFiles tls;
    int max_connections = 8192;
    std::chrono::milliseconds receive_timeout = std::chrono::seconds(60);
    std::optional<std::chrono::milliseconds> connection_age;  // as in RpcLimits
  };

  // `generator` must outlive the server.
  static Result<std::unique_ptr<GrpcServer>> start(const Options& options, Generator& generator);

  // Cancels the calls that are still open.
  virtual ~GrpcServer() = default;

  virtual int port() const = 0;
};

}  // namespace lockstep
