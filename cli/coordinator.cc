#include "cli/coordinator.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <future>

#include "checkpoint/config.h"
#include "checkpoint/locate.h"
#include "checkpoint/shard_layout.h"
#include "cli/exit.h"
#include "cli/shutdown_signal.h"
#include "cli/version.h"
#include "cli/worker.h"
#include "coordinator/rpc/cluster_server.h"
#include "coordinator/text/tokenizer/tokenizer.h"
#include "system/log.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPollInterval{20};
constexpr std::chrono::milliseconds kLeastConnectionAge{1000};

// Each open stream is a descriptor, and the usual soft limit is 1,024.
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

bool is_local(const fs::path& name) {
  std::error_code ignored;
  return fs::exists(name, ignored);
}

Result<std::optional<fs::path>> locate_tokenizer(const CoordinatorOptions& options,
                                                 const fs::path& model) {
  if (options.tokenizer) {
    const fs::path named = *options.tokenizer;
    if (is_local(named / "tokenizer.json")) return named;
    const auto found = locate_model(*options.tokenizer, ModelFiles::kText);
    if (!found) return within("--tokenizer", found.error());
    return *found;
  }
  LS_ASSIGN(const bool present, Tokenizer::exists_in(model));
  if (present) return model;
  log_warning("{} has no {}: only token-id prompts are served without --tokenizer", options.model,
              is_gguf(model) ? "vocabulary" : "tokenizer.json");
  return std::optional<fs::path>();
}

void log_notice(const Notice& notice) {
  using enum Notice::Kind;
  constexpr std::array kRoutine{kJoined, kAssigned,  kReady,    kLeaving,
                                kLeft,   kShortfall, kReplaying};
  const bool bad = std::ranges::count(kRoutine, notice.kind) == 0;
  write_log(bad ? LogLevel::kWarning : LogLevel::kInfo, notice.text);
}

ClusterOptions with_build(ClusterOptions options) {
  options.build = version();
  return options;
}

class CoordinatorProcess {
 public:
  CoordinatorProcess(const CoordinatorOptions& options, Supervisor& supervisor)
      : options_(options),
        supervisor_(supervisor),
        dispatcher_(with_build(options.cluster), [this](const Notice& notice) {
          if (!closing_) log_notice(notice);
          supervisor_.observe(notice);
        }) {}

  Status run() {
    LS_ASSIGN(const HostPort cluster, open_ports());
    const ShutdownSignal signal([this] {
      options_.drain_delay.count() > 0 ? dispatcher_.withdraw() : dispatcher_.drain();
      drains_at_ = Clock::now() + options_.drain_delay;
    });
    preparing_ = std::async(std::launch::async, [this] { return prepare_model(); });
    Status status = supervisor_.start(cluster).and_then([this] { return serve_until_drained(); });
    closing_ = true;
    supervisor_.stop();
    if (preparing_.valid()) exit_at_once(status);
    return status;
  }

 private:
  // Returns the address that children of this process join.
  Result<HostPort> open_ports() {
    HostPort cluster{options_.cluster_host.value_or(options_.api.host), options_.cluster_port};
    if (options_.cluster_token.empty() && !is_loopback(cluster.host)) {
      return invalid(
          "workers would join on {}, which is not loopback, and whoever joins sees prompts: set "
          "--cluster-token or {}, or pass --cluster-host 127.0.0.1",
          cluster.host, kClusterTokenVariable);
    }
    ApiOptions api = options_.api;
    if (api.served_model_name.empty()) api.served_model_name = options_.model;
    api.cluster_status = [this] { return dispatcher_.status(); };
    if (supervisor_.starts_workers()) {
      api.worker_metrics = [this] { return supervisor_.metrics_text(); };
    }
    // gRPC cannot send its clients away on demand. Those that connect until a load balancer has
    // noticed must have moved on before the delay is over.
    if (options_.drain_delay.count() > 0) {
      api.grpc_connection_age = std::max(options_.drain_delay / 3, kLeastConnectionAge);
    }
    LS_ASSIGN(api.tls, read_tls_files(options_.client_tls,
                                      {"--ssl-certfile", "--ssl-keyfile", "--ssl-ca-certs"}));
    auto server = ApiServer::start(api, dispatcher_);
    if (!server && server.error().code != ErrorCode::kUnavailable) return Failure(server.error());
    if (!server) {
      return unavailable("{} (--port moves HTTP, and --grpc-port moves gRPC)",
                         server.error().message);
    }
    api_ = std::move(*server);
    LS_ASSIGN(const TlsFiles tls, read_tls_files(options_.tls));
    // The certificate need not name the loopback address, nor be fit for a client.
    const bool local_port = tls.any() && supervisor_.starts_workers();
    LS_ASSIGN(cluster_, ClusterServer::start({.address = cluster,
                                              .token = options_.cluster_token,
                                              .tls = tls,
                                              .local_port = local_port,
                                              .build = version(),
                                              .name = options_.cluster_name},
                                             dispatcher_));
    cluster.port = cluster_->port();
    log_info("listening http={} grpc={} cluster={}", HostPort{api.host, api_->port()}.text(),
             HostPort{api.host, api_->grpc_port()}.text(), cluster.text());
    return local_port ? HostPort{"127.0.0.1", cluster_->local_port()} : cluster;
  }

  // Workers hear of the model last, so a cluster that is ready implies an API that is.
  Status prepare_model() {
    const auto files = options_.tokenizer ? ModelFiles::kConfig : ModelFiles::kText;
    LS_ASSIGN(const fs::path path, locate_model(options_.model, files));
    ApiModel model{.chat_template = options_.chat_template, .settings = options_.settings};
    if (!options_.neutral_defaults) model.settings.defaults_from = path;
    LS_ASSIGN(model.spec, read_model_spec(path));
    const EngineOptions& engine = options_.cluster.engine;
    LS_ASSIGN(model.spec, with_options(std::move(model.spec), engine));
    LS_TRY(with_quantization(model.spec, engine.quantization));
    LS_TRY(split_replica(model.spec, options_.cluster.parallelism));
    LS_ASSIGN(model.tokenizer_path, locate_tokenizer(options_, path));
    LS_TRY(api_->serve_model(model));
    // A worker has a working directory, and perhaps a hub cache, of its own.
    const std::string& name = options_.model;
    const bool local = is_local(name) || is_local(name.substr(0, name.rfind(':')));
    dispatcher_.set_model(local ? fs::absolute(path).string() : name, model.spec);
    return {};
  }

  Status serve_until_drained() {
    for (;;) {
      if (!draining_) {
        std::this_thread::sleep_for(kPollInterval);
      } else if (api_->drain(kPollInterval)) {
        return {};
      }
      if (preparing_.valid() &&
          preparing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
        LS_TRY(preparing_.get());
      }
      const ClusterView view = dispatcher_.view();
      LS_TRY(supervisor_.check(view));
      log_readiness(view);
      draining_ = Clock::now() >= drains_at_.load();
      if (options_.drain_delay.count() > 0) steer_connections(view);
      if (draining_) dispatcher_.drain();
    }
  }

  // Clients that keep a connection would never learn that a load balancer has turned elsewhere.
  void steer_connections(const ClusterView& view) {
    using enum ConnectionReuse;
    const bool admitting = !draining_ && dispatcher_.admitting();
    const bool has_served = view.max_model_len > 0;
    const ConnectionReuse reuse = view.ready || !has_served ? kKeep
                                  : admitting               ? kOnceMore
                                                            : kNever;
    if (std::exchange(reuse_, reuse) != reuse) api_->set_reuse(reuse);
  }

  void log_readiness(const ClusterView& view) {
    if (std::exchange(was_ready_, view.ready) == view.ready || view.phase == "draining") return;
    if (view.ready) {
      log_info("ready: serving {} at {}://{}", options_.model,
               options_.client_tls.any() ? "https" : "http",
               HostPort{options_.api.host, api_->port()}.text());
    } else {
      log_warning("no replica is serving: {}", view.phase);
    }
  }

  const CoordinatorOptions& options_;
  Supervisor& supervisor_;
  std::atomic<Clock::time_point> drains_at_ = Clock::time_point::max();
  bool draining_ = false;
  ConnectionReuse reuse_ = ConnectionReuse::kKeep;
  std::atomic<bool> closing_ = false;
  bool was_ready_ = false;
  ClusterDispatcher dispatcher_;
  std::unique_ptr<ApiServer> api_;
  std::unique_ptr<ClusterServer> cluster_;  // goes first: its threads call the API's sinks
  std::future<Status> preparing_;
};

}  // namespace

Status run_coordinator(const CoordinatorOptions& options) {
  Supervisor nobody;
  return run_coordinator(options, nobody);
}

Status run_coordinator(const CoordinatorOptions& options, Supervisor& supervisor) {
  block_shutdown_signals();
  raise_descriptor_limit();
  return CoordinatorProcess(options, supervisor).run();
}

}  // namespace lockstep
