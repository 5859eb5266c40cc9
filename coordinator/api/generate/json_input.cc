#include "coordinator/api/generate/json_input.h"

#include <array>
#include <nlohmann/json.hpp>

#include "coordinator/api/generate/limits.h"

namespace lockstep {
namespace {

// The position of the quote that closes the string opened at `at`, or past the end.
size_t end_of_string(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"'; ++at) {
    if (text[at] == '\\') ++at;
  }
  return at;
}

// Bounds what parsing will cost before anything is allocated. Syntax is left to the parser.
Status check_shape(std::string_view text, std::string_view what) {
  std::array<int, kMaxJsonDepth + 1> keys{};  // of the open object at each depth
  int depth = 0;
  int values = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      at = end_of_string(text, at);
    } else if (c == '{' || c == '[') {
      if (++depth > kMaxJsonDepth) return invalid("{} nests deeper than {}", what, kMaxJsonDepth);
      keys[depth] = 0;
      ++values;
    } else if (c == '}' || c == ']') {
      if (depth > 0) --depth;
    } else if (c == ':' && ++keys[depth] > kMaxJsonKeys) {
      return invalid("{} has an object with more than {} keys", what, kMaxJsonKeys);
    } else if (c == ',') {
      ++values;
    }
    if (values > kMaxJsonValues) return invalid("{} has more than {} values", what, kMaxJsonValues);
  }
  return {};
}

}  // namespace

Result<SharedJson> parse_json_object(std::string_view text, std::string_view what) {
  using Json = nlohmann::ordered_json;
  LS_TRY(check_shape(text, what));
  try {
    auto json = std::make_shared<const Json>(Json::parse(text));
    if (!json->is_object()) return invalid("{} must be a JSON object", what);
    return json;
  } catch (const Json::exception& error) {
    // The library's message begins with its own code in brackets, and may quote a whole string.
    std::string_view message = error.what();
    message.remove_prefix(message.find(' ') + 1);
    return invalid("{} is not valid JSON: {}", what, message.substr(0, 300));
  }
}

}  // namespace lockstep
