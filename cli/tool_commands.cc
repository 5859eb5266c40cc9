#include <memory>

#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/pull.h"
#include "cli/tokenize.h"

namespace lockstep {
namespace {

using Form = Flag::Form;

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

std::vector<Command> tool_commands() { return {pull_command(), tokenize_command()}; }

}  // namespace lockstep
