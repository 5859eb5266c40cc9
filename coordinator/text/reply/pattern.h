#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// A pattern is the text that a template writes, with a few signs. It serves both to recognise what
// a model wrote and to spell what it must write.
//
//   space, \n   a little white space, or none       $   a tool's name
//   ~           the same, but spelled as nothing    @   a key: all up to the next literal text
//   ^           one \n or none; spelled as one      %   like $, but not kept
//
// Every match is short, so trying again when more text comes keeps a parser linear.

namespace lockstep::reply {

inline bool is_space(char byte) {
  return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

// Follows patterns from the start of a text. More text never changes a yes or a no.
class Match {
 public:
  // `ended`: no more text will come, so nothing waits.
  Match(std::string_view text, bool ended) : text_(text), ended_(ended) {}

  [[nodiscard]] Match then(std::string_view pattern) const;
  // Requires the pattern without taking it.
  [[nodiscard]] Match before(std::string_view pattern) const;
  [[nodiscard]] Match maybe(std::string_view pattern) const { return then(pattern).or_else(*this); }
  [[nodiscard]] Match or_else(const Match& other) const {
    return no() && other.state_ != State::kNo ? other : *this;
  }

  bool yes() const { return state_ == State::kYes; }
  bool no() const { return !yes() && !waits(); }
  bool waits() const { return state_ == State::kCut && !ended_; }
  // The text stops inside the pattern, whether or not more will come.
  bool cut() const { return state_ == State::kCut; }

  size_t size() const { return at_; }
  std::string_view captured() const { return captured_; }

 private:
  enum class State { kYes, kNo, kCut };

  void take_literal(std::string_view literal);
  std::string_view take_while(bool (*allowed)(char), size_t most);
  void take_key(std::string_view end);

  std::string_view text_;
  bool ended_;
  State state_ = State::kYes;
  size_t at_ = 0;
  std::string_view captured_;  // the last name or key
};

// The pattern as the template writes it, with `name` for $ or @.
std::string spell(std::string_view pattern, std::string_view name = {});

}  // namespace lockstep::reply
