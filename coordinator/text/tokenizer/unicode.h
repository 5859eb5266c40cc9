#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "coordinator/text/tokenizer/spec.h"

namespace lockstep::bpe {

inline constexpr std::string_view kReplacementCharacter = "\xef\xbf\xbd";

// The offset of the first byte that is not part of a UTF-8 character.
std::optional<size_t> find_invalid_utf8(std::string_view bytes);

// Appends `bytes` to `text`, with one U+FFFD for each maximal ill-formed part. A character that
// more bytes could complete is left out; returns how many bytes it has so far.
size_t append_repaired(std::string_view bytes, std::string& text);

// The rest of this file takes valid UTF-8.

struct Character {
  char32_t code = 0;
  size_t size = 0;  // in bytes
};

// `text` is not empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

void append_character(char32_t code, std::string& text);

bool is_white_space(char32_t code);
bool is_word_character(char32_t code);

std::string to_form(UnicodeForm form, std::string_view text);

}  // namespace lockstep::bpe
