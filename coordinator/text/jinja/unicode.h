#pragma once

#include <string>
#include <string_view>

#include "coordinator/text/jinja/text.h"

// Code points, classified and cased as Python does it. Text must be valid UTF-8.

namespace lockstep::jinja {

// The length of the longest prefix that is valid UTF-8.
size_t valid_prefix(std::string_view bytes);

// Read the code point that begins (or ends) at `at`, and move `at` over it.
char32_t next_code_point(std::string_view text, size_t& at);
char32_t previous_code_point(std::string_view text, size_t& at);

size_t count_code_points(std::string_view text);
std::string encode(char32_t code);
// \xe9, \u20ac or \U0001f600.
std::string python_escape(char32_t code);

// Python's str.lstrip and str.rstrip, for use outside a rendering.
std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_alphanumeric(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);
bool is_printable(char32_t code);

enum class Casing {
  kLower,
  kUpper,
  kCapitalize,
  kTitle,        // str.title: a word begins after any uncased character
  kTitleFilter,  // Jinja's title: a word begins after a space, hyphen or opening bracket
};

Text change_case(const Text& text, Casing casing);

}  // namespace lockstep::jinja
