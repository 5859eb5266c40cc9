#pragma once

#include <string_view>
#include <vector>

#include "coordinator/text/jinja/lexer.h"

namespace lockstep::jinja {

// A parser's place in its tokens. A `word` is the text of a name or a symbol.
class TokenStream {
 public:
  explicit TokenStream(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  // The end repeats for ever.
  const Token& peek(size_t ahead = 0) const;
  const Token& next();

  bool at(TokenKind kind) const { return peek().kind == kind; }
  bool at(std::string_view word, size_t ahead = 0) const;
  bool at_any(std::initializer_list<std::string_view> words) const;
  bool take(std::string_view word);

  void expect(std::string_view word);
  const Token& expect(TokenKind kind, std::string_view description);
  [[noreturn]] void fail_expecting(std::string_view description) const;

 private:
  std::vector<Token> tokens_;
  size_t position_ = 0;
};

}  // namespace lockstep::jinja
