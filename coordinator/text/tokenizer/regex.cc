#include "coordinator/text/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "coordinator/text/tokenizer/unicode.h"

namespace lockstep::bpe {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// What one thread needs for matching. The stack is address space until a pattern uses it.
struct Scratch {
  Scratch() { pcre2_jit_stack_assign(context.get(), nullptr, stack.get()); }

  Owned<pcre2_match_data> match{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  Owned<pcre2_jit_stack> stack{pcre2_jit_stack_create(32 << 10, 64 << 20, nullptr),
                               pcre2_jit_stack_free};
};

// PCRE2's fixed default would refuse a long enough run of spaces.
uint32_t match_limit(size_t text_size) {
  return static_cast<uint32_t>(std::min<size_t>(10'000'000 + 32 * text_size, UINT32_MAX));
}

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// The next escape (with its braces, as in \p{L}), repeat count or byte of a pattern.
std::string_view next_item(std::string_view pattern, bool in_class) {
  const auto through = [&](size_t last) {
    return pattern.substr(0, last == std::string_view::npos ? last : last + 1);
  };
  if (pattern[0] == '\\') {
    const bool braced =
        pattern.starts_with("\\p{") || pattern.starts_with("\\P{") || pattern.starts_with("\\x{");
    return through(braced ? pattern.find('}') : 1);
  }
  if (pattern[0] == '{' && !in_class) return through(pattern.find_first_not_of("0123456789,", 1));
  return through(0);
}

// Whether `item`, followed by `rest`, might not mean after translation what Oniguruma reads.
bool means_something_else(std::string_view item, std::string_view rest, bool in_class) {
  if (item.size() == 2 && item[0] == '\\') {
    return std::string_view("bBhHvVwWQEKC").find(item[1]) != std::string_view::npos;
  }
  if (in_class) return item == "[" || (item == "&" && rest.starts_with('&'));
  if (item == "[") return rest.starts_with(']') || rest.starts_with("^]");
  if (item[0] == '{') return !item.ends_with('}') || item[1] == ',' || rest.starts_with('+');
  return item == "(" && (rest.starts_with("?m") || rest.starts_with('*'));
}

// PCRE2 counts U+180E as white space. Unicode and Oniguruma do not.
std::string_view translate_item(std::string_view item, bool in_class) {
  if (item == "\\s") return in_class ? R"(\t-\r\x{85}\p{Z})" : R"([\t-\r\x{85}\p{Z}])";
  if (item == "\\S") return in_class ? R"(\P{White_Space})" : R"([^\t-\r\x{85}\p{Z}])";
  return item;
}

Result<std::string> translate(std::string_view pattern) {
  std::string translated;
  bool in_class = false;
  for (std::string_view rest = pattern; !rest.empty();) {
    const std::string_view item = next_item(rest, in_class);
    const size_t at = pattern.size() - rest.size();
    rest.remove_prefix(item.size());
    if (means_something_else(item, rest, in_class)) {
      return invalid("the pattern '{}' has unsupported syntax at byte {}", pattern, at);
    }
    translated += translate_item(item, in_class);
    if (item == "[" || item == "]") in_class = item == "[";
  }
  return translated;
}

}  // namespace

struct Regex::Code {
  Owned<pcre2_code> compiled;
};

Result<Regex> Regex::compile(const Pattern& pattern) {
  if (pattern.text.empty()) return invalid("a pattern is empty");
  LS_ASSIGN(const std::string source,
            pattern.regex ? translate(pattern.text) : Result<std::string>(pattern.text));
  const uint32_t options =
      PCRE2_UTF | (pattern.regex ? PCRE2_UCP | PCRE2_MULTILINE : PCRE2_LITERAL);
  int error = 0;
  PCRE2_SIZE offset = 0;
  Owned<pcre2_code> compiled(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()),
                                           source.size(), options, &error, &offset, nullptr),
                             pcre2_code_free);
  if (!compiled) return invalid("the pattern '{}' is not valid: {}", pattern.text, describe(error));
  // Where the system forbids generated code, PCRE2 interprets the pattern instead.
  pcre2_jit_compile(compiled.get(), PCRE2_JIT_COMPLETE);
  return Regex(std::make_shared<const Code>(Code{std::move(compiled)}));
}

Result<std::optional<Regex::Match>> Regex::search(std::string_view text, size_t from) const {
  thread_local const Scratch scratch;
  pcre2_set_match_limit(scratch.context.get(), match_limit(text.size()));
  const int outcome =
      pcre2_match(code_->compiled.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                  from, PCRE2_NO_UTF_CHECK, scratch.match.get(), scratch.context.get());
  if (outcome == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (outcome < 0) {
    return invalid("the tokenizer's pattern cannot split this text: {}", describe(outcome));
  }
  const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(scratch.match.get());
  return Match{offsets[0], offsets[1]};
}

Result<std::optional<Regex::Match>> Regex::next(std::string_view text,
                                                std::optional<Match> previous) const {
  const size_t from = previous ? previous->end : 0;
  if (from == text.size()) return std::nullopt;
  LS_ASSIGN(const std::optional<Match> match, search(text, from));
  // An empty match does not count where the previous one ended.
  if (previous && match && match->end == from) {
    return search(text, from + first_character(text.substr(from)).size);
  }
  return match;
}

Result<std::string> Regex::replace_all(std::string_view text, std::string_view content) const {
  std::string result;
  size_t copied = 0;
  for (std::optional<Match> match;;) {
    LS_ASSIGN(match, next(text, match));
    if (!match) break;
    result.append(text.substr(copied, match->begin - copied)).append(content);
    copied = match->end;
  }
  result += text.substr(copied);
  return result;
}

}  // namespace lockstep::bpe
