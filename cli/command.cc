#include "cli/command.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <optional>

#include "cli/config_file.h"
#include "cli/vllm_flags.h"

namespace lockstep {
namespace {

// A flag's value in a --config file.
struct Setting {
  std::optional<std::string> text;  // unset for null or an empty list
  std::string place;                // FILE:LINE
};

using Settings = std::map<std::string, Setting>;

const Flag* find_flag(const Command& command, std::string_view name) {
  const auto found = std::ranges::find(command.flags, name, &Flag::name);
  return found == command.flags.end() || name == "config" ? nullptr : &*found;
}

// vLLM reads YAML 1.1, which has all these words.
Result<bool> parse_yaml_bool(const std::string& text) {
  std::string word = text;
  for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return invalid("must be true or false, not '{}'", text);
}

// As the command line would give it.
Result<std::optional<std::string>> text_of(const ConfigEntry& entry, const Flag& flag,
                                           bool negated) {
  if (entry.shape == ConfigEntry::Shape::kNested ||
      (entry.values.size() > 1 && !flag.separator())) {
    return invalid("must be {}", flag.separator() ? "a value or a list of values" : "one value");
  }
  if (entry.values.empty()) return std::optional<std::string>();
  std::string text = entry.values[0];
  if (flag.boolean()) {
    LS_ASSIGN(const bool value, parse_yaml_bool(text));
    text = value != negated ? "true" : "false";
  }
  for (size_t i = 1; i < entry.values.size(); ++i) text += flag.separator() + entry.values[i];
  return text;
}

Status add_setting(Settings& settings, const Command& command, const ConfigEntry& entry,
                   const std::string& place) {
  std::string name = entry.key;
  std::ranges::replace(name, '_', '-');
  const Flag* opposite = name.starts_with("no-") ? find_flag(command, name.substr(3)) : nullptr;
  const bool negated = opposite && opposite->form == Flag::Form::kToggle;
  const Flag* flag = negated ? opposite : find_flag(command, name);
  if (!flag) {
    const std::string advice = advise_on_flag(command, "--" + name);
    return invalid("'{}' is not a setting of `lockstep {}`{}", entry.key, command.name,
                   advice.empty() ? "" : ": " + advice);
  }
  const auto text = text_of(entry, *flag, negated);
  if (!text) return invalid("'{}' {}", entry.key, text.error().message);
  const auto [first, added] = settings.emplace(flag->name, Setting{*text, place});
  if (!added) return invalid("'{}' is given twice, first at {}", flag->name, first->second.place);
  return {};
}

Result<Settings> read_settings(const Command& command, const FlagValues& values) {
  Settings settings;
  if (!values.contains("config")) return settings;
  const std::string& path = values.at("config");
  LS_ASSIGN(const auto entries, read_config_file(path));
  for (const ConfigEntry& entry : entries) {
    const std::string place = fmt::format("{}:{}", path, entry.line);
    if (const Status added = add_setting(settings, command, entry, place); !added) {
      return within(place, added.error());
    }
  }
  return settings;
}

}  // namespace

Status set_flags(const Command& command, FlagValues values) {
  LS_ASSIGN(Settings settings, read_settings(command, values));
  for (const Flag& flag : command.flags) {
    std::string label = flag.positional() ? flag.value_name : "--" + flag.name;
    const Setting& setting = settings[flag.name];
    if (setting.text && values.emplace(flag.name, *setting.text).second) {
      label = fmt::format("{}: {}", setting.place, flag.name);
    }
    if (const char* text = flag.variable ? std::getenv(flag.variable) : nullptr) {
      values.emplace(flag.name, text);
    }
    if (const auto value = values.find(flag.name); value != values.end()) {
      if (const Status set = flag.set(value->second); !set) return within(label, set.error());
    } else if (flag.form == Flag::Form::kRequired) {
      return invalid("`lockstep {}` needs {}: {}", command.name, label, flag.help);
    }
  }
  return {};
}

}  // namespace lockstep
