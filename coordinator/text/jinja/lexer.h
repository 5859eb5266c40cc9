#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::jinja {

enum class TokenKind {
  kData,  // text between tags
  kPrintBegin,
  kPrintEnd,
  kTagBegin,
  kTagEnd,
  kName,
  kString,  // with its escapes decoded
  kInteger,
  kFloat,
  kSymbol,
  kEnd,
};

struct Token {
  TokenKind kind = TokenKind::kEnd;
  std::string text;
  int line = 0;
};

// Applies white space control, with trim_blocks and lstrip_blocks on. The last token is kEnd.
std::vector<Token> lex(std::string_view source);

}  // namespace lockstep::jinja
