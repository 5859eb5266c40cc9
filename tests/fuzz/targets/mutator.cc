#include "tests/fuzz/targets/mutator.h"

#include "tests/fuzz/targets/input.h"

namespace lockstep::fuzz {
namespace {

constexpr std::string_view kOddValues =
    R"(null true false 0 1 2 3 -1 128 0.5 -0.0 1e-46 1e39 -1e308 2147483647 2147483648 )"
    R"(-2147483649 9223372036854775807 -9223372036854775808 18446744073709551615 "" "\u0000" )"
    R"("é\n" [] {} [[]] [null] [0] [""] [{}])";

// The JSON value that begins at `begin`, if the text is well formed there.
std::string_view value_at(std::string_view text, size_t begin) {
  int depth = 0;
  bool quoted = false;
  size_t end = begin;
  for (; end < text.size(); ++end) {
    const char byte = text[end];
    if (quoted && byte == '\\') ++end;
    if (byte == '"') quoted = !quoted;
    if (quoted) continue;
    if (byte == '[' || byte == '{') ++depth;
    if ((byte == ']' || byte == '}') && depth-- == 0) break;
    if (byte == ',' && depth == 0) break;
  }
  return text.substr(begin, end - begin);
}

}  // namespace

Mutator::Mutator(std::string_view words) : words_(split_words(words)) {}

std::string Mutator::mutate(std::string input, uint32_t seed) {
  random_.seed(seed);
  do {
    const bool json = input.find("{\"") != std::string::npos && below(4) != 0;
    if (!json || !edit_json(input)) edit_bytes(input);
  } while (below(3) == 0);
  return input;
}

size_t Mutator::after_any(std::string_view input, std::string_view marks) {
  const size_t at = input.find_first_of(marks, below(input.size()));
  return at == std::string::npos ? at : at + 1;
}

std::string Mutator::some_value(std::string_view input) {
  static const std::vector<std::string_view> odd = split_words(kOddValues);
  const size_t kind = below(4);
  if (kind == 0) return fmt::format("\"{}\"", word());
  const size_t other = after_any(input, ":[");
  if (kind == 1 && other != std::string::npos) return std::string(value_at(input, other));
  return std::string(odd[below(odd.size())]);
}

bool Mutator::edit_json(std::string& input) {
  const bool member = below(3) == 0;
  const size_t at = after_any(input, member ? "{" : ":[");
  if (at == std::string::npos) return false;
  const std::string value = some_value(input);
  if (member) {
    input.insert(at, fmt::format("\"{}\":{}{}", word(), value, input[at] == '}' ? "" : ","));
  } else {
    input.replace(at, value_at(input, at).size(), value);
  }
  return true;
}

void Mutator::edit_bytes(std::string& input) {
  const size_t at = below(input.size() + 1);
  const size_t size = 1 + below(12);
  switch (below(6)) {
    case 0:
      input.replace(at, 1, 1, static_cast<char>(below(256)));
      break;
    case 1:
      input.replace(at, 1, 1, "\x00\x01\x7f\xff"[below(4)]);
      break;
    case 2:
      input.erase(at, size);
      break;
    case 3:
      input.insert(at, input.substr(below(input.size() + 1), size * 4));
      break;
    case 4:
      input.insert(at, word());
      break;
    default: {
      constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz_0123456789";
      const size_t begin = at == 0 ? 0 : input.find_last_not_of(kLetters, at - 1) + 1;
      input.replace(begin, input.find_first_not_of(kLetters, at) - begin, word());
    }
  }
}

}  // namespace lockstep::fuzz
