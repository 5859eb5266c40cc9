#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "cli/version.h"
#include "cli/vllm_flags.h"

namespace lockstep {
namespace {

bool adds_up(const Flag& flag) {
  return flag.form == Flag::Form::kList || flag.form == Flag::Form::kLines;
}

// CLI11 only splits the line and prints help. The flags check their own values.
CLI::Option* declare(CLI::App& app, const Flag& flag) {
  std::string names = flag.positional() ? flag.value_name : "--" + flag.name;
  if (flag.form == Flag::Form::kToggle) names += ",!--no-" + flag.name;
  if (flag.boolean()) {
    return app.add_flag(names)->description(flag.help);
  }
  CLI::Option* const option = app.add_option(names)->description(flag.help);
  if (flag.positional()) return option;
  option->type_name(flag.value_name);
  return adds_up(flag) ? option->take_all() : option->take_last();
}

std::string join(const std::vector<std::string>& words, const char* separator) {
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : separator) + word;
  return text;
}

// Turns vLLM's `COMMAND MODEL --name A B` into `--name A --name B`. Unless MODEL comes first, B
// could be MODEL. CLI11 takes the words last first.
std::vector<std::string> words_of(const std::vector<Command>& commands, int argc, char** argv) {
  const auto flag_named = [&](const std::string& word) -> const Flag* {
    const auto command = std::ranges::find(commands, std::string(argv[1]), &Command::name);
    if (command == commands.end()) return nullptr;
    const auto flag =
        std::ranges::find(command->flags, word, [](auto& f) { return "--" + f.name; });
    return flag == command->flags.end() ? nullptr : &*flag;
  };
  std::vector<std::string> words;
  for (int i = 1; i < argc; ++i) {
    if (i > 4 && argv[2][0] != '-' && argv[i][0] != '-') {
      const Flag* const flag = flag_named(words[words.size() - 2]);
      if (flag && flag->form == Flag::Form::kLines) words.push_back("--" + flag->name);
    }
    std::string& word = words.emplace_back(argv[i]);
    // CLI11 would take the word after `--name=` for its value.
    const Flag* const empty =
        word.ends_with('=') ? flag_named(word.substr(0, word.size() - 1)) : nullptr;
    if (empty && !empty->boolean()) {
      word.pop_back();
      words.emplace_back();
    }
  }
  std::ranges::reverse(words);
  return words;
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
    app.parse(words_of(commands, argc, argv));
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
    const std::string word = extra.substr(0, extra.find('='));
    const std::string advice = word.starts_with('-') ? advise_on_flag(*command, word) : "";
    return invalid("`lockstep {}` does not take '{}'{}", command->name, word,
                   advice.empty() ? " there" : ": " + advice);
  }
  Invocation invocation{&*command};
  for (const Flag& flag : command->flags) {
    const auto& given = options.at(&flag)->results();
    if (given.empty()) continue;
    invocation.values[flag.name] = adds_up(flag) ? join(given, flag.separator()) : given.back();
  }
  return invocation;
}

}  // namespace lockstep
