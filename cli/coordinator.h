#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "base/error.h"
#include "cli/supervisor.h"
#include "coordinator/api/api_server.h"
#include "coordinator/core/cluster_options.h"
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
  std::string cluster_name;
  std::string cluster_token;
  // How long new requests are still taken after a signal has failed readiness.
  std::chrono::milliseconds drain_delay{};
  TlsFiles tls;         // paths, for the cluster port
  TlsFiles client_tls;  // paths, for api.tls
};

// Serves clients until a signal has drained them.
Status run_coordinator(const CoordinatorOptions& options);
Status run_coordinator(const CoordinatorOptions& options, Supervisor& supervisor);

}  // namespace lockstep
