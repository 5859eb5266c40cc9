#include "cli/command.h"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "system/text_file.h"

namespace lockstep {
namespace {

// Keys may be spelled with underscores, and null leaves a flag unset.
Result<FlagValues> read_config(const Command& command, const std::string& path) {
  const auto json = read_json_file(path);
  if (!json) return within("--config takes a JSON file", json.error());
  if (!json->is_object()) return invalid("{}: expected an object of flags and their values", path);
  FlagValues values;
  for (const auto& [key, value] : json->items()) {
    std::string name = key;
    std::ranges::replace(name, '_', '-');
    if (name == "config" || std::ranges::count(command.flags, name, &Flag::name) == 0) {
      return invalid("{}: '{}' is not a setting of `lockstep {}`", path, key, command.name);
    }
    if (value.is_structured()) {
      return invalid("{}: '{}' must be a string, a number or a boolean", path, key);
    }
    if (value.is_null()) continue;
    if (!values.emplace(name, value.is_string() ? value.get<std::string>() : value.dump()).second) {
      return invalid("{}: '{}' is given twice", path, name);
    }
  }
  return values;
}

}  // namespace

Status set_flags(const Command& command, FlagValues values) {
  if (values.contains("config")) {
    LS_ASSIGN(FlagValues from_file, read_config(command, values.at("config")));
    values.merge(from_file);
  }
  for (const Flag& flag : command.flags) {
    if (const char* text = flag.variable ? std::getenv(flag.variable) : nullptr) {
      values.emplace(flag.name, text);
    }
    const std::string label = flag.positional() ? flag.value_name : "--" + flag.name;
    if (const auto value = values.find(flag.name); value != values.end()) {
      if (const Status set = flag.set(value->second); !set) return within(label, set.error());
    } else if (flag.form == Flag::Form::kRequired) {
      return invalid("`lockstep {}` needs {}: {}", command.name, label, flag.help);
    }
  }
  return {};
}

}  // namespace lockstep
