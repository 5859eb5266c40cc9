#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "coordinator/api/api_server.h"
#include "coordinator/core/cluster_options.h"
#include "coordinator/core/commands.h"
#include "system/host_port.h"
#include "system/tls_files.h"

namespace lockstep {

struct CoordinatorOptions {
  std::string model;
  std::optional<std::string> tokenizer;  // named as a model is; unset: the model's own
  std::string chat_template;             // as in ApiModel
  ModelSettings settings;                // but for defaults_from
  bool neutral_defaults = false;         // sampling defaults are not taken from the model
  ApiOptions api;
  ClusterOptions cluster;
  std::optional<std::string> cluster_host;  // unset: api.host
  int cluster_port = 8002;
  std::string cluster_token;
  TlsFiles tls;         // paths, for the cluster port
  TlsFiles client_tls;  // paths, for api.tls
};

// Looks after worker processes beside a coordinator. This one leaves that to others.
class Supervisor {
 public:
  virtual ~Supervisor() = default;

  virtual bool starts_workers() const { return false; }

  // These are called on the main thread, check() many times a second. A failure ends the process.
  virtual Status start(const HostPort& /*cluster*/) { return {}; }
  virtual Status check(const ClusterView&) { return {}; }
  virtual void stop() {}

  // Called on any thread.
  virtual void observe(const Notice&) {}
};

// Serves clients until a signal has drained them.
Status run_coordinator(const CoordinatorOptions& options);
Status run_coordinator(const CoordinatorOptions& options, Supervisor& supervisor);

}  // namespace lockstep
