#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "cli/command_line.h"
#include "cli/commands.h"
#include "cli/exit.h"
#include "cli/flags.h"
#include "cli/plan/plan.h"
#include "cli/verify/verify.h"
#include "system/log.h"

namespace lockstep {
namespace {

struct LogChoice {
  LogLevel level = LogLevel::kInfo;
  LogFormat format = LogFormat::kText;
  std::vector<std::string> flags;  // that chose them
};

std::vector<Command> all_commands(LogChoice& log) {
  const auto handed_on = [&log](Flag flag) {
    flag.set = [&log, name = flag.name, set = flag.set](const std::string& text) {
      log.flags.push_back(fmt::format("--{}={}", name, text));
      return set(text);
    };
    return flag;
  };
  const auto read_by_set_flags = [](const std::string&) { return Status(); };

  std::vector<Command> commands = server_commands(log.flags);
  for (Command& command : tool_commands()) commands.push_back(std::move(command));
  commands.push_back(plan_command());
  commands.push_back(verify_command());
  for (Command& command : commands) {
    command.flags.push_back(handed_on({"log-level", "LEVEL", "debug, info, warning or error [info]",
                                       one_of(log.level, {"debug", "info", "warning", "error"})}));
    command.flags.push_back(
        handed_on({"log-format", "text|json", "json writes an object a line [text]",
                   one_of(log.format, {"text", "json"})}));
    command.flags.push_back({"config", "FILE",
                             "a YAML or JSON file of flags; the command line wins",
                             read_by_set_flags});
  }
  return commands;
}

int refuse(const Error& error, const std::string& command) {
  log_error("{}", error.message);
  std::fprintf(stderr, "See `%s --help`.\n", command.c_str());
  return kExitUsage;
}

int run(int argc, char** argv) {
  LogChoice log;
  configure_log("lockstep", log.level);
  const std::vector<Command> commands = all_commands(log);
  const auto invocation = parse_command_line(commands, argc, argv);
  if (!invocation) return refuse(invocation.error(), "lockstep [COMMAND]");
  if (!*invocation) return EXIT_SUCCESS;

  const Command& command = *(*invocation)->command;
  if (const Status set = set_flags(command, (*invocation)->values); !set) {
    return refuse(set.error(), "lockstep " + command.name);
  }
  // Several workers may share one terminal.
  configure_log(command.name == "worker" ? fmt::format("worker[{}]", getpid()) : command.name,
                log.level, log.format);
  return conclude(command.run());
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) { return lockstep::run(argc, argv); }
