#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "cli/version.h"

namespace lockstep {
namespace {

// CLI11 only splits the line and prints help. The flags check their own values.
CLI::Option* declare(CLI::App& app, const Flag& flag) {
  std::string names = flag.positional() ? flag.value_name : "--" + flag.name;
  if (flag.form == Flag::Form::kToggle) names += ",!--no-" + flag.name;
  if (flag.form == Flag::Form::kToggle || flag.form == Flag::Form::kSwitch) {
    return app.add_flag(names)->description(flag.help);
  }
  CLI::Option* const option = app.add_option(names)->description(flag.help);
  if (flag.positional()) return option;
  option->type_name(flag.value_name);
  return flag.form == Flag::Form::kList ? option->take_all() : option->take_last();
}

std::string join(const std::vector<std::string>& words, const char* separator) {
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : separator) + word;
  return text;
}

}  // namespace

Result<std::optional<Invocation>> parse_command_line(const std::vector<Command>& commands, int argc,
                                                     char** argv) {
  CLI::App app("Serves language models, with the same bits every time.", "lockstep");
  app.set_version_flag("--version", "lockstep " + version());
  app.require_subcommand(0, 1);
  app.allow_extras();
  app.get_formatter()->column_width(36);
  std::vector<std::string> names;
  std::map<const Flag*, const CLI::Option*> options;
  for (const Command& command : commands) {
    names.push_back(command.name);
    CLI::App& subcommand = *app.add_subcommand(command.name, command.help);
    for (const Flag& flag : command.flags) options[&flag] = declare(subcommand, flag);
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::optional<Invocation>();
  } catch (const CLI::ParseError& error) {
    return invalid("{}", error.what());
  }

  const auto command =
      std::ranges::find_if(commands, [&](const Command& c) { return app.got_subcommand(c.name); });
  const std::vector<std::string> extras = app.remaining(true);
  if (command == commands.end()) {
    return invalid("expected a command ({}){}", join(names, ", "),
                   extras.empty() ? "" : ", and got '" + extras.front() + "'");
  }
  // Only the first is named: what follows a misspelt flag may be a secret.
  for (const std::string& extra : extras) {
    if (extra == "--") continue;
    return invalid("`lockstep {}` does not take '{}' there", command->name,
                   extra.substr(0, extra.find('=')));
  }
  Invocation invocation{&*command};
  for (const Flag& flag : command->flags) {
    const auto& given = options.at(&flag)->results();
    if (given.empty()) continue;
    invocation.values[flag.name] = flag.form == Flag::Form::kList ? join(given, ",") : given.back();
  }
  return invocation;
}

}  // namespace lockstep
