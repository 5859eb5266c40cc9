#include "coordinator/api/openai/json_writer.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <array>
#include <charconv>
#include <utility>

namespace lockstep {
namespace {

// The bytes of the character that begins `text`, or 0 if none does.
size_t read_character(std::string_view text, int32_t& code) {
  const auto bytes =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  return bytes < 0 ? 0 : static_cast<size_t>(bytes);
}

// Some readers of event streams also split lines at Unicode's other line breaks.
bool needs_escape(int32_t code) {
  return code < 0x20 || code == 0x85 || code == 0x2028 || code == 0x2029;
}

}  // namespace

bool is_utf8(std::string_view text) {
  for (int32_t code = 0; !text.empty();) {
    const size_t bytes = read_character(text, code);
    if (bytes == 0) return false;
    text.remove_prefix(bytes);
  }
  return true;
}

JsonWriter& JsonWriter::key(std::string_view name) {
  string(name);
  out_ += ':';
  after_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::string(std::string_view text) {
  separate();
  out_ += '"';
  while (!text.empty()) {
    int32_t code = static_cast<uint8_t>(text.front());
    const size_t bytes = code < 0x80 ? 1 : read_character(text, code);
    if (bytes == 0) {
      out_ += "\uFFFD";
    } else if (code == '"' || code == '\\' || code == '\n') {
      out_ += '\\';
      out_ += code == '\n' ? 'n' : text.front();
    } else if (needs_escape(code)) {
      out_ += fmt::format("\\u{:04x}", code);
    } else if (bytes == 1) {
      out_ += text.front();
    } else {
      out_ += text.substr(0, bytes);
    }
    text.remove_prefix(bytes == 0 ? 1 : bytes);
  }
  out_ += '"';
  return *this;
}

JsonWriter& JsonWriter::integer(int64_t value) {
  separate();
  std::array<char, 24> digits{};
  out_.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  return *this;
}

JsonWriter& JsonWriter::integers(std::span<const int32_t> values) {
  begin_array();
  for (const int32_t value : values) integer(value);
  return end_array();
}

JsonWriter& JsonWriter::number(float value) {
  separate();
  std::array<char, 32> digits{};
  const std::string_view text(digits.data(),
                              std::to_chars(digits.begin(), digits.end(), double{value}).ptr);
  out_ += text;
  if (text.find_first_of(".e") == std::string_view::npos) out_ += ".0";
  return *this;
}

JsonWriter& JsonWriter::null() {
  separate();
  out_ += "null";
  return *this;
}

JsonWriter& JsonWriter::open(char bracket) {
  separate();
  out_ += bracket;
  after_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::close(char bracket) {
  out_ += bracket;
  after_value_ = true;
  return *this;
}

void JsonWriter::separate() {
  if (std::exchange(after_value_, true)) out_ += ',';
}

}  // namespace lockstep
