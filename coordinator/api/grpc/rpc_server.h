#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/api/generate/api_key.h"
#include "coordinator/api/grpc/responder.h"
#include "system/tls_files.h"

namespace lockstep {

// docs/grpc.md lists these.
struct RpcLimits {
  int connections = 8192;
  int calls = 16384;  // open at once, of the methods that need the key
  // For a connection's handshakes, and for the request of a call that has only one.
  std::chrono::milliseconds request_time = std::chrono::seconds(60);
  std::chrono::milliseconds write_time = std::chrono::seconds(300);  // for one response
  std::chrono::milliseconds idle_time = std::chrono::seconds(620);   // of a connection with no call
  // A connection this old takes no further calls, and its client opens another. Open calls go on.
  std::optional<std::chrono::milliseconds> connection_age;
};

// A gRPC port with health and reflection, which guards the services that it is given.
class RpcServer {
 public:
  struct Options {
    std::string address;  // numeric
    int port = 0;         // 0 takes a free one
    ApiKeys api_keys;
    TlsFiles tls;  // contents, not paths
    RpcLimits limits;
  };

  static Result<std::unique_ptr<RpcServer>> start(const Options& options,
                                                  std::vector<RpcService> services);

  // Cancels the calls that are still open.
  virtual ~RpcServer() = default;

  virtual int port() const = 0;

  // What the health service says of `service`. "" is the whole server.
  virtual void set_health(const std::string& service, bool serving) = 0;

  // Ends the calls whose clients have been too slow. Call it regularly.
  virtual void check_time() = 0;
};

}  // namespace lockstep
