#include "coordinator/text/jinja/literals.h"

#include <charconv>

#include "coordinator/text/jinja/unicode.h"

namespace lockstep::jinja {
namespace {

constexpr std::string_view kDecimal = "0123456789";

bool is_any_at(std::string_view text, size_t at, std::string_view choices) {
  return at < text.size() && choices.find(text[at]) != choices.npos;
}

std::string take_code_point(std::string_view& rest, size_t least, size_t most, int base) {
  const std::string_view digits = rest.substr(0, most);
  uint32_t code = 0;
  const size_t size = std::from_chars(digits.begin(), digits.end(), code, base).ptr - digits.data();
  if (size < least) fail("an escape in a string needs {} digits", least);
  if (code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) {
    fail("the escape {} is not a character", python_escape(code));
  }
  rest.remove_prefix(size);
  return encode(code);
}

// `rest` follows the backslash, and is not empty.
std::string take_escape(std::string_view& rest) {
  if (is_any_at(rest, 0, "01234567")) return take_code_point(rest, 1, 3, 8);
  size_t size = 0;
  const char32_t code = next_code_point(rest, size);
  rest.remove_prefix(size);
  // Jinja spells such a character as an escape before it decodes, which this backslash cancels.
  if (code >= 0x80) return python_escape(code);
  constexpr std::string_view kLetters = "\\'\"abfnrtv";
  const auto letter = static_cast<char>(code);
  if (is_any_at({&letter, 1}, 0, kLetters)) return {"\\'\"\a\b\f\n\r\t\v"[kLetters.find(letter)]};
  if (letter == '\n') return "";
  if (letter == 'x') return take_code_point(rest, 2, 2, 16);
  if (letter == 'u') return take_code_point(rest, 4, 4, 16);
  if (letter == 'U') return take_code_point(rest, 8, 8, 16);
  if (letter == 'N') fail("the escape \\N is not supported");
  return {'\\', letter};
}

// Single underscores may stand between digits.
void take_digits(std::string_view& rest, std::string_view digits, std::string& taken) {
  while (is_any_at(rest, 0, digits) || (rest.starts_with('_') && is_any_at(rest, 1, digits))) {
    if (rest[0] != '_') taken += rest[0];
    rest.remove_prefix(1);
  }
}

Token integer_token(std::string_view digits, int base) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || end != digits.end()) fail("the number is not a 64-bit integer");
  return {TokenKind::kInteger, std::to_string(value)};
}

}  // namespace

std::string take_string(std::string_view& rest) {
  const char quote = rest[0];
  rest.remove_prefix(1);
  std::string text;
  while (!rest.empty()) {
    const char byte = rest[0];
    rest.remove_prefix(1);
    if (byte == quote) return text;
    if (byte == '\\' && !rest.empty()) {
      text += take_escape(rest);
    } else {
      text += byte;
    }
  }
  fail("the string is not closed");
}

Token take_number(std::string_view& rest, bool after_dot) {
  std::string digits;
  if (rest[0] == '0' && is_any_at(rest, 1, "bBoOxX")) {
    const int base = is_any_at(rest, 1, "bB") ? 2 : is_any_at(rest, 1, "oO") ? 8 : 16;
    rest.remove_prefix(2);
    take_digits(rest, "0123456789abcdefABCDEF", digits);
    return integer_token(digits, base);
  }
  const auto take_marked_digits = [&](size_t mark) {
    if (after_dot || !is_any_at(rest, mark, kDecimal)) return;
    digits += rest.substr(0, mark);
    rest.remove_prefix(mark);
    take_digits(rest, kDecimal, digits);
  };
  take_digits(rest, kDecimal, digits);
  const size_t whole = digits.size();
  if (rest.starts_with('.')) take_marked_digits(1);
  if (is_any_at(rest, 0, "eE")) take_marked_digits(is_any_at(rest, 1, "+-") ? 2 : 1);
  return digits.size() == whole ? integer_token(digits, 10) : Token{TokenKind::kFloat, digits};
}

}  // namespace lockstep::jinja
