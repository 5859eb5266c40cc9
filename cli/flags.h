#pragma once

#include <string>

#include "cli/command.h"
#include "cli/flag_values.h"

// Makers of Flag::set. Each target must outlive the flag.

namespace lockstep {

inline constexpr char kApiKeyVariable[] = "LOCKSTEP_API_KEY";
inline constexpr char kModelHelp[] = "a checkpoint folder, a GGUF file, or a Hugging Face id";

// Stores parse(text, limits...).
template <class Target, class Parser, class... Limits>
auto parsed(Target& target, Parser parse, Limits... limits) {
  return [&target, parse, limits...](const std::string& text) -> Status {
    LS_ASSIGN(target, parse(text, limits...));
    return {};
  };
}

template <class Target>
auto verbatim(Target& target) {
  return [&target](const std::string& text) -> Status {
    target = text;
    return {};
  };
}

// `names` are those of the enumerators, in order.
template <class Enum>
auto one_of(Enum& target, std::vector<std::string_view> names) {
  return [&target, names](const std::string& text) -> Status {
    LS_ASSIGN(const int index, parse_choice(text, names));
    target = static_cast<Enum>(index);
    return {};
  };
}

}  // namespace lockstep
