// Measures what a coordinator spends on relaying tokens. It starts `lockstep coordinator`, joins it
// as a worker that has no model, and reads the streams, all on loopback.
//
//   relay_bench MODEL [--protocol=http|grpc] [--streams=1000] [--rates=25000,100000]
//               [--seconds=3] [--streams-per-connection=100] [--measure=tokens|requests]
//               [--chat-template=FILE]
//
// With --measure=requests it times chat requests instead: a short one, alone and beside the streams
// at the first rate, and ones of growing size. The template must then take tools.

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "bench/relay/clients.h"
#include "bench/relay/paced_engine.h"
#include "bench/relay/request_costs.h"
#include "checkpoint/config.h"
#include "checkpoint/locate.h"
#include "cli/exit.h"
#include "cli/flags.h"
#include "cli/watched_process.h"
#include "system/log.h"
#include "worker/rpc/coordinator_client.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kPatience = 60s;
constexpr auto kOpeningStep = 200ms;

enum class Protocol { kHttp, kGrpc };
enum class Subject { kTokens, kRequests };

struct Options {
  std::string model;
  std::string chat_template;  // empty: the model's
  Protocol protocol = Protocol::kHttp;
  Subject subject = Subject::kTokens;
  int streams = 1000;
  int streams_per_connection = 100;  // gRPC only
  std::vector<int> rates{25'000, 100'000};
  std::chrono::milliseconds duration = 3s;
};

Result<std::vector<int>> parse_rates(std::string_view text) {
  std::vector<int> rates;
  for (const std::string_view piece : split_list(text)) {
    LS_ASSIGN(rates.emplace_back(), parse_int(piece, 1, 10'000'000));
  }
  return rates;
}

Result<Options> parse_options(std::span<char*> words) {
  Options o;
  const Command command{
      "relay_bench",
      "",
      {{"model", "MODEL", kModelHelp, verbatim(o.model), Flag::Form::kRequired},
       {"protocol", "", "", one_of(o.protocol, {"http", "grpc"})},
       {"measure", "", "", one_of(o.subject, {"tokens", "requests"})},
       {"chat-template", "", "", verbatim(o.chat_template)},
       {"streams", "", "", parsed(o.streams, parse_int, 1, 1 << 14)},
       {"streams-per-connection", "", "", parsed(o.streams_per_connection, parse_int, 1, 1 << 14)},
       {"rates", "", "", parsed(o.rates, parse_rates)},
       {"seconds", "", "", parsed(o.duration, parse_seconds, 0.1)}}};
  FlagValues values;
  for (const std::string word : words) {
    if (!word.starts_with("-") && values.emplace("model", word).second) continue;
    const auto flag = std::ranges::find_if(
        command.flags, [&](const Flag& f) { return word.starts_with("--" + f.name + "="); });
    if (flag == command.flags.end()) {
      return invalid(
          "expected MODEL, --protocol=, --streams=, --streams-per-connection=, --rates=, "
          "--seconds=, --measure= or --chat-template=, and got '{}'",
          word);
    }
    values[flag->name] = word.substr(word.find('=') + 1);
  }
  LS_TRY(set_flags(command, values));
  return o;
}

class StandInWorker {
 public:
  StandInWorker(const HostPort& coordinator, const std::string& build)
      : member_(
            {.build = build, .host = "localhost", .pid = getpid(), .device = paced_device()},
            make_paced_engine(step),
            [](const LoadOrder& order) { return locate_model(order.model, ModelFiles::kConfig); }),
        thread_([this, coordinator, build] {
          (void)stay_joined({.address = coordinator, .build = build}, member_);
        }) {}

  ~StandInWorker() { member_.leave({}); }

  std::atomic<std::chrono::microseconds> step{kOpeningStep};

 private:
  MemberDriver member_;
  std::jthread thread_;
};

Result<std::string> build_of(const char* program) {
  WatchedProcess process;
  LS_TRY(process.start({"--version"}, program));
  return process.await("lockstep ", kPatience);
}

Result<HostPort> port_of(WatchedProcess& coordinator, std::string_view name) {
  LS_ASSIGN(const std::string address, coordinator.await(fmt::format(" {}=", name), kPatience));
  return parse_host_port(address);
}

Result<std::unique_ptr<RelayClients>> open_streams(const Options& options,
                                                   WatchedProcess& coordinator) {
  LS_ASSIGN(const auto folder, locate_model(options.model, ModelFiles::kConfig));
  LS_ASSIGN(const ModelSpec spec, read_model_spec(folder));
  const int max_tokens = spec.max_positions - RelayClients::kPromptTokens;
  const bool http = options.protocol == Protocol::kHttp;
  LS_ASSIGN(const HostPort address, port_of(coordinator, http ? "http" : "grpc"));
  LS_ASSIGN(auto clients, http ? open_http_clients(address.port, options.streams, max_tokens)
                               : open_grpc_clients(address.port, options.streams, max_tokens,
                                                   options.streams_per_connection));
  for (const auto deadline = Clock::now() + kPatience; clients->started < options.streams;) {
    if (clients->ended > 0 || Clock::now() > deadline) {
      return unavailable("only {} of {} streams began", clients->started.load(), options.streams);
    }
    std::this_thread::sleep_for(10ms);
  }
  return clients;
}

// Prints a row for the tokens that arrive from now until `duration` has passed.
Status measure(const Options& options, int rate, const RelayClients& clients, int pid,
               int64_t idle_bytes) {
  const auto began = Clock::now();
  const double cpu_before = cpu_seconds(pid);
  const int64_t tokens_before = clients.tokens;
  const int64_t messages_before = clients.messages;
  std::this_thread::sleep_for(options.duration);
  const auto tokens = static_cast<double>(clients.tokens - tokens_before);
  const auto messages = static_cast<double>(clients.messages - messages_before);
  const double cpu = cpu_seconds(pid) - cpu_before;
  const double seconds = std::chrono::duration<double>(Clock::now() - began).count();
  if (clients.ended > 0) return unavailable("{} streams ended early", clients.ended.load());
  if (tokens == 0) return unavailable("no token came; raise --rates or --seconds");
  const auto growth = static_cast<double>(memory_bytes(pid, "VmRSS") - idle_bytes);
  fmt::print("{:>13}{:>15.0f}{:>16.2f}{:>14.2f}{:>7.2f}{:>12.1f}\n", rate, tokens / seconds,
             tokens / messages, cpu / tokens * 1e6, cpu / seconds, growth / options.streams / 1e3);
  return {};
}

void set_rate(StandInWorker& worker, int streams, int rate) {
  const std::chrono::microseconds step(int64_t{1'000'000} * streams / rate);
  std::this_thread::sleep_for(worker.step.exchange(step) + 200ms);  // until the pace has changed
}

Status measure_requests(const Options& options, WatchedProcess& coordinator,
                        StandInWorker& worker) {
  LS_ASSIGN(const HostPort http, port_of(coordinator, "http"));
  const auto print_peak = [&](std::string_view label) {
    fmt::print("peak memory of the coordinator, {}: {} MB\n", label,
               memory_bytes(coordinator.pid(), "VmHWM") / 1'000'000);
  };
  LS_TRY(print_first_token_time(http.port, "alone"));
  print_peak("alone");
  LS_TRY(print_cost_by_size(http.port, coordinator.pid()));
  LS_ASSIGN(const auto clients, open_streams(options, coordinator));
  set_rate(worker, options.streams, options.rates[0]);
  const std::string load = fmt::format("{} streams at {} tok/s", options.streams, options.rates[0]);
  LS_TRY(print_first_token_time(http.port, load));
  std::this_thread::sleep_for(options.duration);
  if (clients->ended > 0) return unavailable("{} streams ended early", clients->ended.load());
  print_peak(load);
  return {};
}

Status relay(const Options& options, WatchedProcess& coordinator, const std::string& build) {
  LS_ASSIGN(const HostPort cluster, port_of(coordinator, "cluster"));
  StandInWorker worker(cluster, build);
  LS_TRY(coordinator.await("ready: serving", kPatience));
  if (options.subject == Subject::kRequests) return measure_requests(options, coordinator, worker);
  const int64_t idle_bytes = memory_bytes(coordinator.pid(), "VmRSS");
  LS_ASSIGN(const auto clients, open_streams(options, coordinator));
  const bool text = coordinator.output().find("has no tokenizer") == std::string::npos;
  fmt::print("{} {} streams of {}; CPU and memory are the coordinator's\n", options.streams,
             options.protocol == Protocol::kHttp ? "HTTP" : "gRPC",
             text ? "text and ids" : "ids alone (MODEL has no tokenizer)");
  fmt::print("offered tok/s  relayed tok/s  tokens/message  CPU us/token  cores   kB/stream\n");
  for (const int rate : options.rates) {
    set_rate(worker, options.streams, rate);
    LS_TRY(measure(options, rate, *clients, coordinator.pid(), idle_bytes));
  }
  return {};
}

Status run(std::span<char*> words) {
  LS_ASSIGN(const Options options, parse_options(words));
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);

  const auto program = std::filesystem::read_symlink(kThisProgram).replace_filename("lockstep");
  const Result<std::string> build = build_of(program.c_str());
  if (!build) return within(program.string(), build.error());
  WatchedProcess coordinator;
  LS_TRY(coordinator.start(
      {"coordinator", "--port=0", "--grpc-port=0", "--cluster-port=0", "--cluster-token", "",
       "--chat-template", options.chat_template, "--served-model-name=relay",
       fmt::format("--max-num-seqs={}", options.streams + 1),
       fmt::format("--max-queued-requests={}", options.streams), options.model},
      program.c_str()));
  const Status status = relay(options, coordinator, *build);
  if (!status) fmt::print(stderr, "{}", coordinator.output());
  return status;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  lockstep::configure_log("relay_bench", lockstep::LogLevel::kWarning);
  return lockstep::conclude(lockstep::run({argv + 1, argv + argc}));
}
