#pragma once

#include <span>
#include <string>

#include "coordinator/text/tokenizer/tokenizer.h"

namespace lockstep {

// Turns a stream of ids into text, with constant work for each. Every piece is valid UTF-8, and the
// pieces joined are what the ids add to the decoded prompt, leading space included.
class Detokenizer {
 public:
  // If the prompt ends inside a character, the token that completes it yields all of it.
  Detokenizer(Tokenizer tokenizer, std::span<const TokenId> prompt, DecodeOptions options = {});

  // The text that `id` completes, which may be none.
  std::string push(TokenId id);

  // Ends the stream: U+FFFD if it stopped inside a character, and otherwise nothing.
  std::string flush();

 private:
  Tokenizer tokenizer_;
  DecodeOptions options_;
  bool opening_ = true;     // no token has been decoded yet
  std::string unfinished_;  // the first bytes of a character
};

}  // namespace lockstep
