#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/error.h"

namespace lockstep {

// One setting of a command. The command line, a --config file and the environment all give it
// as text.
struct Flag {
  enum class Form {
    kValue,     // --name VALUE
    kCommas,    // --name A,B, which a file may give as a list
    kList,      // --name A --name B, which gives "A,B"
    kLines,     // the same, or --name A B after MODEL, which gives a line each
    kSwitch,    // --name, which gives "true"
    kToggle,    // --name or --no-name
    kArgument,  // positional
    kRequired,  // positional, and must be given
  };

  std::string name;        // without dashes
  std::string value_name;  // for the help: "N", "PORT"
  std::string help;
  std::function<Status(const std::string&)> set;
  Form form = Form::kValue;
  const char* variable = nullptr;  // of the environment, read when nothing else gives the flag

  bool positional() const { return form == Form::kArgument || form == Form::kRequired; }
  bool boolean() const { return form == Form::kSwitch || form == Form::kToggle; }
  // What joins several values. Null if the flag takes one.
  const char* separator() const {
    if (form == Form::kLines) return "\n";
    return form == Form::kList || form == Form::kCommas ? "," : nullptr;
  }
};

struct Command {
  std::string name;
  std::string help;
  std::vector<Flag> flags;
  std::function<Status()> run;  // owns what the flags set
};

// By flag name.
using FlagValues = std::map<std::string, std::string>;

// Sets the command's flags from `values`, then the file that values["config"] names, then the
// environment: the first to give a flag wins.
Status set_flags(const Command& command, FlagValues values);

}  // namespace lockstep
