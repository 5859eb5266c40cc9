#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace lockstep::grammar {

// Unicode scalar values. It never holds a surrogate, so whatever it matches is valid UTF-8.
class CharSet {
 public:
  struct Run {
    char32_t first = 0;
    char32_t last = 0;
  };

  CharSet() = default;
  CharSet(std::initializer_list<Run> runs) : CharSet(std::vector(runs)) {}
  explicit CharSet(std::vector<Run> runs);
  static CharSet of(char32_t c) { return {Run{c, c}}; }

  CharSet operator~() const;
  CharSet operator|(const CharSet& other) const;
  CharSet operator-(const CharSet& other) const { return ~(~*this | other); }

  bool empty() const { return runs_.empty(); }
  bool contains(char32_t c) const;
  // Its member, if it has just one.
  std::optional<char32_t> single() const;
  const std::vector<Run>& runs() const { return runs_; }

 private:
  std::vector<Run> runs_;  // ascending, with gaps between them
};

std::string encode_utf8(char32_t c);
Result<std::u32string> decode_utf8(std::string_view text);

// How often something repeats, or how long it is. With no `most` there is no limit.
struct Count {
  int least = 0;
  std::optional<int> most;
};

// Reads what regular expressions and EBNF have in common. Errors give the position.
class Scanner {
 public:
  explicit Scanner(std::u32string text) : text_(std::move(text)) {}

  bool done() const { return position_ == text_.size(); }
  // 0 past the end.
  char32_t peek(size_t ahead = 0) const;
  char32_t take();
  // Takes the word if it comes next.
  bool take(std::u32string_view word);
  size_t position() const { return position_; }
  void rewind(size_t position) { position_ = position; }

  // These two start after the backslash and after the opening bracket.
  Result<CharSet> escape();
  Result<CharSet> char_class();
  // One of * + ? {n} {n,} {,m} {n,m}, if it comes next.
  Result<std::optional<Count>> quantifier();

  Failure fail(std::string_view problem) const;

 private:
  Result<char32_t> hex(int digits);
  Result<char32_t> escaped_character(char32_t letter);
  Result<CharSet> class_member();
  std::optional<int> number();

  std::u32string text_;
  size_t position_ = 0;
  int turns_ = 0;
};

}  // namespace lockstep::grammar
