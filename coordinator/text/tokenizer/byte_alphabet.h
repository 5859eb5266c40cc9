#pragma once

#include <optional>
#include <string>
#include <string_view>

// The two ways in which vocabularies spell bytes.

namespace lockstep::bpe {

// Byte-level: one printable character for each byte, so " a" is "Ġa".
std::string to_byte_alphabet(std::string_view bytes);
// Unset if `spelling`, which is UTF-8, has a character outside the alphabet.
std::optional<std::string> from_byte_alphabet(std::string_view spelling);

// Byte fallback: "<0x0A>".
std::string to_byte_token(unsigned char byte);
std::optional<char> from_byte_token(std::string_view spelling);

}  // namespace lockstep::bpe
