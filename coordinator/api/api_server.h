#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "checkpoint/model_spec.h"
#include "coordinator/api/generate/model_settings.h"
#include "coordinator/api/http/http_server.h"
#include "coordinator/core/cluster_status.h"
#include "coordinator/core/dispatcher.h"
#include "system/tls_files.h"

namespace lockstep {

struct ApiOptions {
  std::string host = "127.0.0.1";
  int port = 8000;                    // HTTP; 0 takes a free port
  int grpc_port = 8001;               // 0 takes a free port
  std::vector<std::string> api_keys;  // empty: none is asked for
  TlsFiles tls;                       // of both ports; contents, not paths
  // On each port. Unset: 8,192, or as many as the limit on file descriptors allows.
  std::optional<int> max_connections;
  std::chrono::milliseconds receive_timeout = std::chrono::seconds(60);
  std::optional<std::chrono::milliseconds> grpc_connection_age;  // as in RpcLimits
  std::vector<std::string> allowed_origins;  // of the pages that a browser lets call us
  std::string served_model_name;
  // Unset: neither lockstep.v1.Cluster nor the status page is served.
  std::function<ClusterStatus()> cluster_status;
  bool vllm_metrics = false;  // /metrics also has the gauges that inference gateways read
  std::function<std::string()> worker_metrics;  // optional: appended to /metrics; it must be quick
};

struct ApiModel {
  ModelSpec spec;
  // A folder or GGUF file with the tokenizer and chat template. Unset: only token ids are served.
  std::optional<std::filesystem::path> tokenizer_path;
  std::string chat_template;  // --chat-template: a file or a template. Empty: the model's own.
  ModelSettings settings;
};

// The ports that clients use: OpenAI's and Anthropic's HTTP APIs with probes and metrics, and gRPC.
// Thread-safe.
class ApiServer {
 public:
  // Opens both ports at once. They report "not ready", with the dispatcher's phase, until
  // serve_model() has succeeded and the dispatcher is ready. `dispatcher` must outlive the server.
  static Result<std::unique_ptr<ApiServer>> start(const ApiOptions& options,
                                                  Dispatcher& dispatcher);

  // Stops: ends open requests with kUnavailable, closes the ports and joins the threads.
  virtual ~ApiServer() = default;

  // The ports that were bound.
  virtual int port() const = 0;
  virtual int grpc_port() const = 0;

  // Reads the tokenizer and the chat template. Call it once.
  virtual Status serve_model(const ApiModel& model) = 0;

  // Of the HTTP port.
  virtual void set_reuse(ConnectionReuse reuse) = 0;

  // From the first call on, readiness fails and new requests are refused. Returns whether all open
  // requests were answered within `patience`. It may be called again.
  virtual bool drain(std::chrono::milliseconds patience) = 0;
};

}  // namespace lockstep
