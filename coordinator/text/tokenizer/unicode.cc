#include "coordinator/text/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/check.h"

namespace lockstep::bpe {
namespace {

using Codes = std::vector<utf8proc_int32_t>;

// How the front of some bytes compares with a well-formed character.
struct Prefix {
  size_t good = 0;    // bytes that fit
  size_t needed = 1;  // bytes in the whole character
};

// Table 3-7 of the Unicode standard. utf8proc cannot tell a short character from a wrong one.
Prefix well_formed_prefix(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0x80) return {1, 1};
  if (lead < 0xc2 || lead > 0xf4) return {0, 1};
  Prefix prefix{1, lead < 0xe0 ? 2U : lead < 0xf0 ? 3U : 4U};
  int low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  int high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  for (; prefix.good < std::min(prefix.needed, bytes.size()); ++prefix.good) {
    const auto byte = static_cast<unsigned char>(bytes[prefix.good]);
    if (byte < low || byte > high) break;
    low = 0x80;
    high = 0xbf;
  }
  return prefix;
}

utf8proc_category_t category_of(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

Codes decompose(std::string_view text, bool compatibility) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  Codes codes;
  codes.reserve(text.size());
  std::array<utf8proc_int32_t, 32> parts{};  // the longest decomposition has 18
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    int unused_boundary = 0;
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(),
                                               parts.size(), options, &unused_boundary);
    LS_CHECK(count > 0 && count <= std::ssize(parts));
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(size);
  }
  return codes;
}

// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(Codes& codes) {
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if(run, codes.end(), combining_class);
    const auto end = std::find_if_not(run, codes.end(), combining_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end;
  }
}

void compose(Codes& codes) {
  // utf8proc 2.8 deletes this vowel after a Hangul syllable, so each one begins a new call.
  constexpr utf8proc_int32_t kJungseongOYae = 0x11a7;
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  size_t kept = 0;
  for (auto run = codes.begin(); run != codes.end();) {
    const auto end = std::find(run + 1, codes.end(), kJungseongOYae);
    const auto count = utf8proc_normalize_utf32(&*run, end - run, kOptions);
    for (utf8proc_ssize_t i = 0; i < count; ++i) codes[kept++] = run[i];
    run = end;
  }
  codes.resize(kept);
}

}  // namespace

std::optional<size_t> find_invalid_utf8(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size();) {
    const auto [good, needed] = well_formed_prefix(bytes.substr(at));
    if (good < needed) return at;
    at += good;
  }
  return std::nullopt;
}

size_t append_repaired(std::string_view bytes, std::string& text) {
  while (!bytes.empty()) {
    const auto [good, needed] = well_formed_prefix(bytes);
    if (good < needed && good == bytes.size()) return good;
    text += good == needed ? bytes.substr(0, good) : kReplacementCharacter;
    bytes.remove_prefix(std::max<size_t>(good, 1));
  }
  return 0;
}

Character first_character(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                     std::ssize(text), &code);
  LS_CHECK(size > 0);
  return {static_cast<char32_t>(code), static_cast<size_t>(size)};
}

Character last_character(std::string_view text) {
  size_t at = text.size() - 1;
  while ((text[at] & 0xc0) == 0x80) --at;
  return first_character(text.substr(at));
}

void append_character(char32_t code, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(size));
}

bool is_white_space(char32_t code) {
  const auto category = category_of(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

// \w as Unicode Technical Standard 18 defines it.
bool is_word_character(char32_t code) {
  const auto within = [code](char32_t first, char32_t last) {
    return code >= first && code <= last;
  };
  const auto category = category_of(code);
  // From Lu to Nl lie the letters, the marks, and the decimal and letter numbers.
  const bool by_category = (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
                           category == UTF8PROC_CATEGORY_PC;
  const bool joiner = within(0x200c, 0x200d);
  const bool enclosed_letter = within(0x24b6, 0x24e9) || within(0x1f130, 0x1f149) ||
                               within(0x1f150, 0x1f169) || within(0x1f170, 0x1f189);
  return by_category || joiner || enclosed_letter;
}

std::string to_form(UnicodeForm form, std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) {
    return std::string(text);
  }
  Codes codes = decompose(text, form.compatibility);
  order_marks(codes);
  if (form.compose) compose(codes);
  std::string result;
  result.reserve(text.size());
  for (const auto code : codes) append_character(static_cast<char32_t>(code), result);
  return result;
}

}  // namespace lockstep::bpe
