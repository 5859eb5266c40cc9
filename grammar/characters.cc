#include "grammar/characters.h"

#include <utf8proc.h>

#include <algorithm>
#include <cctype>

#include "grammar/limits.h"

namespace lockstep::grammar {
namespace {

constexpr char32_t kFirstSurrogate = 0xD800;
constexpr char32_t kFirstLowSurrogate = 0xDC00;
constexpr char32_t kLastSurrogate = 0xDFFF;
constexpr char32_t kLastCharacter = 0x10FFFF;

// As in ECMAScript, which is the dialect of JSON Schema.
std::optional<CharSet> named_class(char32_t letter) {
  switch (letter) {
    case 'd':
      return CharSet{{'0', '9'}};
    case 'w':
      return CharSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    case 's':
      return CharSet{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
                     {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
                     {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
    case 'D':
    case 'W':
      return ~*named_class(letter - 'A' + 'a');
    case 'S':  // less what only Python counts as a space
      return ~(*named_class('s') | CharSet{{0x1C, 0x1F}, {0x85, 0x85}});
    default:
      return std::nullopt;
  }
}

}  // namespace

CharSet::CharSet(std::vector<Run> runs) {
  const auto append = [&](char32_t first, char32_t last) {
    if (first > last) return;
    if (runs_.empty() || first > runs_.back().last + 1) runs_.push_back({first, last});
    runs_.back().last = std::max(runs_.back().last, last);
  };
  std::ranges::sort(runs, {}, &Run::first);
  for (const Run& run : runs) append(run.first, std::min<char32_t>(run.last, kFirstSurrogate - 1));
  for (const Run& run : runs) {
    append(std::max<char32_t>(run.first, kLastSurrogate + 1), std::min(run.last, kLastCharacter));
  }
}

CharSet CharSet::operator~() const {
  std::vector<Run> gaps;
  char32_t next = 0;
  for (const Run& run : runs_) {
    if (run.first > next) gaps.push_back({next, run.first - 1});
    next = run.last + 1;
  }
  gaps.push_back({next, kLastCharacter});
  return CharSet(std::move(gaps));
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<Run> both = runs_;
  both.insert(both.end(), other.runs_.begin(), other.runs_.end());
  return CharSet(std::move(both));
}

bool CharSet::contains(char32_t c) const {
  return std::ranges::any_of(runs_, [&](Run run) { return run.first <= c && c <= run.last; });
}

std::optional<char32_t> CharSet::single() const {
  if (runs_.size() != 1 || runs_[0].first != runs_[0].last) return std::nullopt;
  return runs_[0].first;
}

std::string encode_utf8(char32_t c) {
  uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(static_cast<utf8proc_int32_t>(c), bytes)};
}

Result<std::u32string> decode_utf8(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) {
    utf8proc_int32_t c = 0;
    const auto size =
        utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &c);
    if (size <= 0) return invalid("the text is not valid UTF-8");
    characters += static_cast<char32_t>(c);
    text.remove_prefix(size);
  }
  return characters;
}

char32_t Scanner::peek(size_t ahead) const {
  return position_ + ahead < text_.size() ? text_[position_ + ahead] : 0;
}

char32_t Scanner::take() { return done() ? 0 : text_[position_++]; }

bool Scanner::take(std::u32string_view word) {
  if (!std::u32string_view(text_).substr(position_).starts_with(word)) return false;
  position_ += word.size();
  return true;
}

Failure Scanner::fail(std::string_view problem) const {
  return invalid("{}, at character {}", problem, position_);
}

Result<char32_t> Scanner::hex(int digits) {
  char32_t value = 0;
  for (int i = 0; i < digits; ++i) {
    const char32_t c = take();
    if (c > 'f' || !std::isxdigit(static_cast<int>(c))) return fail("expected a hexadecimal digit");
    value = value * 16 + (c <= '9' ? c - '0' : (c | 0x20) - 'a' + 10);
  }
  return value;
}

Result<char32_t> Scanner::escaped_character(char32_t letter) {
  constexpr std::u32string_view kLetters = U"tnvfr";
  if (const size_t i = kLetters.find(letter); i != kLetters.npos) return U'\t' + i;
  if (letter == '0' && (peek() < '0' || peek() > '9')) return 0;
  if (letter == 'x') return hex(2);
  if (letter == 'U') return hex(8);
  if (letter == 'u') {
    LS_ASSIGN(const char32_t high, hex(4));
    if (high < kFirstSurrogate || high >= kFirstLowSurrogate || !take(U"\\u")) return high;
    LS_ASSIGN(const char32_t low, hex(4));
    if (low < kFirstLowSurrogate || low > kLastSurrogate) return fail("expected a low surrogate");
    return 0x10000 + ((high - kFirstSurrogate) << 10) + (low - kFirstLowSurrogate);
  }
  if (letter < 128 && std::isalnum(static_cast<int>(letter))) {
    return fail(fmt::format("\\{} is not supported", static_cast<char>(letter)));
  }
  return letter;
}

Result<CharSet> Scanner::escape() {
  if (done()) return fail("a backslash ends the text");
  const char32_t letter = take();
  if (auto named = named_class(letter)) return *named;
  LS_ASSIGN(const char32_t c, escaped_character(letter));
  CharSet set = CharSet::of(c);
  if (set.empty()) return fail("an escape names no Unicode character");
  return set;
}

Result<CharSet> Scanner::class_member() {
  if (done()) return fail("a [ is not closed");
  if (take(U"\\")) return escape();
  return CharSet::of(take());
}

Result<CharSet> Scanner::char_class() {
  const bool negated = take(U"^");
  std::vector<CharSet::Run> runs;
  while (!take(U"]")) {
    LS_ASSIGN(const CharSet from, class_member());
    runs.insert(runs.end(), from.runs().begin(), from.runs().end());
    if (!from.single() || peek() != '-' || peek(1) == ']') continue;
    take();
    LS_ASSIGN(const CharSet to, class_member());
    if (!to.single() || *to.single() < runs.back().first) return fail("a range is empty");
    runs.back().last = *to.single();
  }
  const CharSet set(std::move(runs));
  return negated ? ~set : set;
}

std::optional<int> Scanner::number() {
  std::optional<int> value;
  while (peek() >= '0' && peek() <= '9') {
    value = std::min(value.value_or(0) * 10 + static_cast<int>(take() - '0'), kMaxCount + 1);
  }
  return value;
}

Result<std::optional<Count>> Scanner::quantifier() {
  if (take(U"*")) return Count{0};
  if (take(U"+")) return Count{1};
  if (take(U"?")) return Count{0, 1};
  const size_t start = position_;
  if (!take(U"{")) return std::nullopt;
  const std::optional<int> least = number();
  const std::optional<int> most = take(U",") ? number() : least;
  if (!(least || most) || !take(U"}")) {
    rewind(start);
    return std::nullopt;
  }
  if (std::max(least, most) > kMaxCount) {
    return fail(fmt::format("a count is over the limit of {}", kMaxCount));
  }
  turns_ += std::min(std::max(least, most).value_or(0), kUnrolledTurns);
  if (turns_ > kMaxTurns) return fail(fmt::format("counts add up to over {}", kMaxTurns));
  if (most && most < least) return fail("a count's bounds are out of order");
  return Count{least.value_or(0), most};
}

}  // namespace lockstep::grammar
