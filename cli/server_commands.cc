#include <memory>

#include "cli/access_flags.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/memory_flags.h"
#include "cli/parallel_flags.h"
#include "cli/serve.h"
#include "cli/worker.h"

namespace lockstep {
namespace {

using Form = Flag::Form;

constexpr int kMaxPort = 65535;
constexpr int kMaxThreads = 1024;
constexpr int kMaxRanks = 256;
constexpr int kMaxWorkers = 4096;

std::vector<Flag> tls_flags(TlsFiles& o, const char* authority_help) {
  return {
      {"cluster-tls-cert", "FILE", "this end's certificate chain, in PEM", verbatim(o.certificate)},
      {"cluster-tls-key", "FILE", "its private key", verbatim(o.key)},
      {"cluster-tls-ca", "FILE", authority_help, verbatim(o.authority)},
  };
}

Flag cluster_token_flag(std::string& token) {
  return {
      "cluster-token", "TOKEN",      "the secret that workers join with [LOCKSTEP_CLUSTER_TOKEN]",
      verbatim(token), Form::kValue, kClusterTokenVariable};
}

Result<std::string> parse_cluster_name(const std::string& text) {
  constexpr size_t kMost = 253;
  if (text.size() <= kMost) return text;
  return invalid("expected at most {} bytes, and got {}", kMost, text.size());
}

Flag cluster_name_flag(std::string& name) {
  return {"cluster-name", "NAME", "a worker joins only a coordinator that has the same [none]",
          parsed(name, parse_cluster_name)};
}

Flag drain_delay_flag(std::chrono::milliseconds& delay) {
  return {"drain-delay", "SECONDS",
          "still take requests this long after SIGTERM, while not ready [0]",
          parsed(delay, parse_seconds, 0.0)};
}

std::vector<Flag> model_flags(CoordinatorOptions& o) {
  return {
      {"model", "MODEL", kModelHelp, verbatim(o.model), Form::kRequired},
      {"served-model-name", "NAME", "the name that clients use [MODEL]",
       verbatim(o.api.served_model_name)},
      {"tokenizer", "MODEL", "take the tokenizer and chat template from here",
       verbatim(o.tokenizer)},
      {"chat-template", "FILE", "a Jinja template, or its text, to use instead of the model's",
       verbatim(o.chat_template)},
      {"special-tokens-in-content", "",
       "read special tokens typed in messages as tokens, as transformers does",
       parsed(o.settings.special_tokens_in_content, parse_bool), Form::kSwitch},
      {"generation-config", "auto|vllm", "sampling defaults: the model's, or neutral ones [auto]",
       one_of(o.neutral_defaults, {"auto", "vllm"})},
      {"tool-call-parser", "NAME", "the syntax of tool calls, or none [from the chat template]",
       verbatim(o.settings.tool_call_parser)},
      {"reasoning-parser", "NAME", "the syntax of reasoning, or none [from the chat template]",
       verbatim(o.settings.reasoning_parser)},
      {"enable-auto-tool-choice", "", "accepted from vLLM's users; tools work without it",
       [](const std::string&) { return Status(); }, Form::kSwitch},
  };
}

std::vector<Flag> port_flags(CoordinatorOptions& o) {
  return {
      {"host", "HOST", "the address that clients reach [127.0.0.1]",
       parsed(o.api.host, parse_host)},
      {"port", "PORT", "for HTTP; any port may be 0 for a free one [8000]",
       parsed(o.api.port, parse_int, 0, kMaxPort)},
      {"grpc-port", "PORT", "for gRPC [8001]", parsed(o.api.grpc_port, parse_int, 0, kMaxPort)},
      {"cluster-host", "HOST",
       fmt::format("the address that workers reach [{}]", o.cluster_host.value_or("--host")),
       parsed(o.cluster_host, parse_host)},
      {"cluster-port", "PORT", "for workers [8002]",
       parsed(o.cluster_port, parse_int, 0, kMaxPort)},
      cluster_name_flag(o.cluster_name),
      cluster_token_flag(o.cluster_token),
      drain_delay_flag(o.drain_delay),
      {"vllm-metrics", "",
       "also export the gauges that inference gateways read, under vLLM's names",
       parsed(o.api.vllm_metrics, parse_bool), Form::kSwitch},
  };
}

std::vector<Flag> cluster_flags(ClusterOptions& o) {
  return {
      replicas_flag(o.replicas),
      {"max-queued-requests", "N", "requests that may wait for a replica [4096]",
       parsed(o.max_queued, parse_int, 1, 1 << 24)},
      {"heartbeat-timeout", "SECONDS", "drop a worker that is silent this long [10]",
       parsed(o.heartbeat_timeout, parse_seconds, 1.0)},
      {"step-timeout", "SECONDS", "a rank that begins no step this long has hung [300]",
       parsed(o.step_timeout, parse_seconds, 2.0)},
      {"load-timeout", "SECONDS", "for a rank to fetch and load its weights [3600]",
       parsed(o.load_timeout, parse_seconds, 0.1)},
      {"connect-timeout", "SECONDS", "for loaded ranks to connect and become ready [300]",
       parsed(o.connect_timeout, parse_seconds, 0.1)},
      {"failover-timeout", "SECONDS", "how long a request waits after losing its worker [120]",
       parsed(o.failover_timeout, parse_seconds, 0.0)},
  };
}

std::vector<Flag> engine_flags(EngineOptions& o) {
  return {
      {"load-format", "auto|dummy", "dummy makes up random weights, for timing [auto]",
       one_of(o.load_format, {"auto", "dummy"})},
      {"transport", "NAME", "between ranks: auto, nccl, ucx, peer or peer-bounce [auto]",
       one_of(o.transport, {"auto", "nccl", "ucx", "peer", "peer-bounce"})},
      {"enable-prefix-caching", "", "reuse the cache of shared prefixes [on]",
       parsed(o.enable_prefix_caching, parse_bool), Form::kToggle},
  };
}

std::vector<Flag> coordinator_flags(CoordinatorOptions& o) {
  std::vector<Flag> flags;
  for (const auto& group :
       {model_flags(o), port_flags(o), access_flags(o.api, o.client_tls),
        tls_flags(o.tls, "admit only workers whose certificates this has signed"),
        parallel_flags(o.cluster.parallelism, kMaxRanks), cluster_flags(o.cluster),
        engine_flags(o.cluster.engine), memory_flags(o.cluster.engine)}) {
    flags.insert(flags.end(), group.begin(), group.end());
  }
  return flags;
}

Command serve_command(const std::vector<std::string>& log_flags) {
  const auto o = std::make_shared<ServeOptions>();
  std::vector<Flag> flags = coordinator_flags(o->coordinator);
  flags.push_back({"device", "DEVICE", "auto, cpu, cuda, cuda:N, or a list with commas [auto]",
                   parsed(o->devices, parse_devices), Form::kCommas});
  const auto set_spares = [&options = *o](const std::string& text) -> Status {
    LS_ASSIGN(options.spares, parse_int(text, 0, kMaxWorkers));
    if (options.spares == 0 || options.coordinator.cluster.replicas != kAutoReplicas) return {};
    return invalid("--data-parallel-size auto would make replicas of them; give it a number");
  };
  flags.push_back({"spare-workers", "N", "workers beyond those of the replicas [0]", set_spares});
  flags.push_back({"threads", "N", "of each CPU worker [its share of the processors]",
                   parsed(o->threads, parse_int, 1, kMaxThreads)});
  return {"serve", "Serve a model with a coordinator and local workers", flags, [o, &log_flags] {
            o->log_flags = log_flags;
            return run_serve(*o);
          }};
}

Command coordinator_command() {
  const auto o = std::make_shared<CoordinatorOptions>();
  return {"coordinator", "Serve a model with the workers that join", coordinator_flags(*o),
          [o] { return run_coordinator(*o); }};
}

Command worker_command(const std::vector<std::string>& log_flags) {
  const auto o = std::make_shared<WorkerOptions>();
  std::vector<Flag> flags{
      {"coordinator", "HOST:PORT", "its cluster port [127.0.0.1:8002]",
       parsed(o->coordinator, parse_host_port)},
      {"device", "DEVICE", "auto, cpu, cuda or cuda:N [auto]", parsed(o->device, parse_device)},
      {"count", "N", "run N workers as child processes, dealt over the devices",
       parsed(o->count, parse_int, 1, kMaxRanks)},
      {"host", "HOST", "the address for probes and metrics [127.0.0.1]",
       parsed(o->port.host, parse_host)},
      {"port", "PORT", "for probes and metrics [a free one]",
       parsed(o->port.port, parse_int, 0, kMaxPort)},
      {"threads", "N", "of a CPU worker [every processor]",
       parsed(o->threads, parse_int, 1, kMaxThreads)},
      {"device-sharers", "N", "workers that will divide this device's memory [those that joined]",
       parsed(o->device_sharers, parse_int, 1, kMaxWorkers)},
      {"host-workers", "N",
       "workers that this host starts together, to keep them in one replica [--count]",
       parsed(o->host_workers, parse_int, 1, kMaxWorkers)},
      cluster_name_flag(o->cluster_name),
      cluster_token_flag(o->cluster_token),
      drain_delay_flag(o->drain_delay),
      {"child", "", "set by `serve` and --count: report on descriptor 3, and open no port",
       parsed(o->is_child, parse_bool), Form::kSwitch},
  };
  for (Flag& flag : tls_flags(o->tls, "use TLS, and trust a coordinator that this has signed")) {
    flags.push_back(std::move(flag));
  }
  return {"worker", "Lend devices to a coordinator", flags, [o, &log_flags] {
            o->log_flags = log_flags;
            return o->count > 0 ? run_worker_group(*o) : run_worker(*o);
          }};
}

}  // namespace

std::vector<Command> server_commands(const std::vector<std::string>& log_flags) {
  return {serve_command(log_flags), coordinator_command(), worker_command(log_flags)};
}

}  // namespace lockstep
