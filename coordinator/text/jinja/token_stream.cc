#include "coordinator/text/jinja/token_stream.h"

#include <algorithm>

#include "coordinator/text/jinja/value.h"

namespace lockstep::jinja {

const Token& TokenStream::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& TokenStream::next() {
  const Token& token = peek();
  Workspace::current().line = token.line;
  ++position_;
  return token;
}

bool TokenStream::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::kName || token.kind == TokenKind::kSymbol) && token.text == word;
}

bool TokenStream::at_any(std::initializer_list<std::string_view> words) const {
  return std::any_of(words.begin(), words.end(), [&](std::string_view word) { return at(word); });
}

bool TokenStream::take(std::string_view word) {
  if (!at(word)) return false;
  next();
  return true;
}

void TokenStream::expect(std::string_view word) {
  if (!take(word)) fail_expecting(fmt::format("'{}'", word));
}

const Token& TokenStream::expect(TokenKind kind, std::string_view description) {
  if (!at(kind)) fail_expecting(description);
  return next();
}

void TokenStream::fail_expecting(std::string_view description) const {
  Workspace::current().line = peek().line;
  fail("expected {}, but got '{}'", description, excerpt(Text::borrow(peek().text)));
}

}  // namespace lockstep::jinja
