#include "coordinator/text/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>

namespace lockstep::jinja {
namespace {

bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

utf8proc_ssize_t decode(std::string_view text, size_t at, utf8proc_int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data() + at),
                          static_cast<utf8proc_ssize_t>(text.size() - at), &code);
}

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= first && category <= last;
}

bool is_cased(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

// utf8proc maps case one to one. The letters that grow, such as ß, are those whose folding does.
std::string raised(char32_t code, bool title) {
  utf8proc_int32_t parts[4];
  int boundary = 0;
  auto count = utf8proc_decompose_char(code, parts, 4, UTF8PROC_CASEFOLD, &boundary);
  if (count < 2 || count > 4 || !is_lower(code)) {
    parts[0] = static_cast<utf8proc_int32_t>(code);
    count = 1;
  }
  std::string result = encode(title ? utf8proc_totitle(parts[0]) : utf8proc_toupper(parts[0]));
  for (int i = 1; i < count; ++i) result += encode(title ? parts[i] : utf8proc_toupper(parts[i]));
  return result;
}

std::string lowered(char32_t code, char32_t before, std::string_view after) {
  if (code == U'\u0130') return "i\u0307";
  if (size_t at = 0; code == U'\u03a3' && is_cased(before)) {
    if (after.empty() || !is_cased(next_code_point(after, at))) return "\u03c2";
  }
  return encode(utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
}

bool is_raised(Casing casing, bool first, char32_t before) {
  switch (casing) {
    case Casing::kLower:
      return false;
    case Casing::kUpper:
      return true;
    case Casing::kCapitalize:
      return first;
    case Casing::kTitle:
      return !is_cased(before);
    case Casing::kTitleFilter:
      return is_space(before) || std::u32string_view(U"-({[<").find(before) != std::string::npos;
  }
  return false;
}

}  // namespace

size_t valid_prefix(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t size = (bytes[at] & 0x80) ? decode(bytes, at, code) : 1;
    if (size < 1) break;
    at += size;
  }
  return at;
}

char32_t next_code_point(std::string_view text, size_t& at) {
  if (!(text[at] & 0x80)) return text[at++];
  utf8proc_int32_t code = 0;
  at += std::max<utf8proc_ssize_t>(decode(text, at, code), 1);
  return code;
}

char32_t previous_code_point(std::string_view text, size_t& at) {
  do {
    --at;
  } while (at > 0 && is_continuation(text[at]));
  size_t start = at;
  return next_code_point(text, start);
}

size_t count_code_points(std::string_view text) {
  spend(1 + text.size() / 16);
  return text.size() - std::count_if(text.begin(), text.end(), is_continuation);
}

std::string encode(char32_t code) {
  utf8proc_uint8_t bytes[4];
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes);
  return {reinterpret_cast<const char*>(bytes), static_cast<size_t>(size)};
}

std::string python_escape(char32_t code) {
  const uint32_t number = code;
  if (number < 0x100) return fmt::format("\\x{:02x}", number);
  return number < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

std::string_view without_leading_space(std::string_view text) {
  for (size_t at = 0; !text.empty() && is_space(next_code_point(text, at)); at = 0) {
    text.remove_prefix(at);
  }
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  for (size_t at = text.size(); at > 0 && is_space(previous_code_point(text, at));) {
    text = text.substr(0, at);
  }
  return text;
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ');
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

bool is_letter(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_digit(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

bool is_alphanumeric(char32_t code) {
  return is_letter(code) || in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_upper(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU);
}

bool is_lower(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

bool is_printable(char32_t code) {
  if (code < 0x80) return code >= ' ' && code != 0x7f;
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

Text change_case(const Text& text, Casing casing) {
  const std::string_view bytes = text.view();
  const bool title = casing == Casing::kTitle || casing == Casing::kCapitalize;
  TextBuilder out;
  char32_t before = ' ';
  for (size_t at = 0; at < bytes.size();) {
    const size_t begin = at;
    const bool raise = is_raised(casing, at == 0, before);
    const char32_t code = next_code_point(bytes, at);
    out.derive(raise ? raised(code, title) : lowered(code, before, bytes.substr(at)),
               text.has_foreign(begin, at));
    before = code;
  }
  return out.finish();
}

}  // namespace lockstep::jinja
