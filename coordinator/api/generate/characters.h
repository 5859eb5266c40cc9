#pragma once

#include <algorithm>
#include <string_view>

namespace lockstep {

constexpr bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

// The code points in UTF-8 text.
inline int count_characters(std::string_view text) {
  return static_cast<int>(text.size() - std::ranges::count_if(text, continues_character));
}

// At most `bytes` of UTF-8 text, cut between characters.
constexpr std::string_view shortened(std::string_view text, size_t bytes) {
  if (text.size() <= bytes) return text;
  while (bytes > 0 && continues_character(text[bytes])) --bytes;
  return text.substr(0, bytes);
}

}  // namespace lockstep
