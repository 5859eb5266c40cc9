#include "tests/fuzz/targets/json_text.h"

#include <nlohmann/json.hpp>

namespace lockstep::fuzz {

std::shared_ptr<const nlohmann::ordered_json> parse_json(std::string_view text) {
  return std::make_shared<const nlohmann::ordered_json>(nlohmann::ordered_json::parse(text));
}

// The library refuses both of those. So runs of digits are cut to two, and D becomes A, neither of
// which changes whether the text fits the grammar.
bool is_json(std::string_view text) {
  std::string tame;
  int digits = 0;
  bool quoted = false;
  bool escaped = false;
  for (const char byte : text) {
    if (byte == '"' && !escaped) quoted = !quoted;
    escaped = quoted && byte == '\\' && !escaped;
    digits = !quoted && byte >= '0' && byte <= '9' ? digits + 1 : 0;
    if (digits <= 2) tame += byte == 'd' || byte == 'D' ? 'A' : byte;
  }
  return tame.find('\0') == std::string::npos && nlohmann::ordered_json::accept(tame);
}

}  // namespace lockstep::fuzz
