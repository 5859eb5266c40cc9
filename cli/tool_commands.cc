#include <memory>

#include "cli/access_flags.h"
#include "cli/bench.h"
#include "cli/chat.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/pull.h"
#include "cli/status.h"
#include "cli/tokenize.h"
#include "system/host_port.h"

namespace lockstep {
namespace {

using Form = Flag::Form;

constexpr int kMaxCount = 1 << 24;
constexpr double kMaxTemperature = 100;

// `flags`, and those that say how to reach the server.
std::vector<Flag> with_client_flags(std::vector<Flag> flags, ClientOptions& o) {
  const auto parse_address = [](std::string_view text) {
    return parse_host_port(text).map(&HostPort::text);
  };
  const std::vector<Flag> more{
      {"address", "HOST:PORT", "the server's gRPC port [127.0.0.1:8001]",
       parsed(o.address, parse_address)},
      {"api-key", "KEY", "the server's key [LOCKSTEP_API_KEY]", parsed(o.api_key, first_api_key),
       Form::kValue, kApiKeyVariable},
      {"ssl", "", "speak TLS; each of the next three implies it", parsed(o.ssl, parse_bool),
       Form::kSwitch},
      {"ssl-ca-certs", "FILE", "the authorities to trust [the system's]",
       verbatim(o.tls.authority)},
      {"ssl-certfile", "FILE", "this client's certificate", verbatim(o.tls.certificate)},
      {"ssl-keyfile", "FILE", "its private key", verbatim(o.tls.key)},
  };
  flags.insert(flags.end(), more.begin(), more.end());
  return flags;
}

Command chat_command() {
  const auto o = std::make_shared<ChatOptions>();
  std::vector<Flag> flags{
      {"message", "MESSAGE", "ask this and exit, instead of reading standard input",
       verbatim(o->message), Form::kArgument},
      {"system", "TEXT", "the system message", verbatim(o->system)},
      {"max-tokens", "N", "limits each answer", parsed(o->max_tokens, parse_int, 1, kMaxCount)},
      {"temperature", "T", "0 is greedy",
       parsed(o->temperature, parse_number, 0.0, kMaxTemperature)},
      {"seed", "N", "the same seed gives the same answer", parsed(o->seed, parse_seed)},
  };
  return {"chat", "Talk to a running server", with_client_flags(flags, o->client),
          [o] { return run_chat(*o); }};
}

Command bench_command() {
  const auto o = std::make_shared<BenchOptions>();
  std::vector<Flag> flags{
      {"input-len", "N", "tokens in each prompt [512]",
       parsed(o->input_len, parse_int, 1, kMaxCount)},
      {"output-len", "N", "tokens in each answer [128]",
       parsed(o->output_len, parse_int, 1, kMaxCount)},
      {"concurrency", "N", "streams open at once [1]", parsed(o->concurrency, parse_int, 1, 4096)},
      {"requests", "N", "timed requests in all [4 for each stream]",
       parsed(o->requests, parse_int, 1, kMaxCount)},
      {"warmup", "N", "untimed requests for each stream [1]",
       parsed(o->warmup, parse_int, 0, 1000)},
      {"seed", "N", "of prompts and sampling [a new one]", parsed(o->seed, parse_seed)},
      {"temperature", "T", "0 is greedy [0]",
       parsed(o->temperature, parse_number, 0.0, kMaxTemperature)},
      {"json", "", "print one JSON object instead of a table", parsed(o->json, parse_bool),
       Form::kSwitch},
  };
  return {"bench", "Measure a running server", with_client_flags(flags, o->client),
          [o] { return run_bench(*o); }};
}

Command status_command() {
  const auto o = std::make_shared<StatusOptions>();
  std::vector<Flag> flags{
      {"json", "", "print one JSON object instead of tables", parsed(o->json, parse_bool),
       Form::kSwitch},
  };
  return {"status", "Show a running server's replicas and workers",
          with_client_flags(flags, o->client), [o] { return run_status(*o); }};
}

Command pull_command() {
  const auto o = std::make_shared<PullOptions>();
  std::vector<Flag> flags{
      {"model", "ID", "a Hugging Face id, owner/name or owner/name@revision", verbatim(o->model),
       Form::kRequired},
  };
  return {"pull", "Download a model into the hub cache", flags, [o] { return run_pull(*o); }};
}

Command tokenize_command() {
  const auto o = std::make_shared<TokenizeOptions>();
  std::vector<Flag> flags{
      {"model", "MODEL", kModelHelp, verbatim(o->model), Form::kRequired},
      {"no-special", "", "neither add special tokens nor read them in the text",
       parsed(o->no_special, parse_bool), Form::kSwitch},
  };
  return {"tokenize", "Print the token ids of standard input", flags,
          [o] { return run_tokenize(*o); }};
}

}  // namespace

std::vector<Command> tool_commands() {
  return {chat_command(), status_command(), bench_command(), pull_command(), tokenize_command()};
}

}  // namespace lockstep
