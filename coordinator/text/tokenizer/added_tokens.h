#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "coordinator/text/tokenizer/spec.h"

namespace lockstep::bpe {

// Finds added tokens in text: the leftmost, and of those the longest.
class AddedTokens {
 public:
  // An added token, or else the text between two.
  struct Part {
    std::optional<TokenId> id;
    std::string_view text;
  };

  // `token.content`, which is not empty, is what will be looked for.
  void insert(const AddedToken& token, TokenId id);

  // No part is empty text.
  std::vector<Part> split(std::string_view text, bool parse_special) const;

 private:
  struct Entry {
    AddedToken token;
    TokenId id = 0;
  };

  struct Node {
    std::map<char, size_t> children;
    std::optional<Entry> entry;
  };

  const Entry* longest_prefix(std::string_view text) const;

  std::vector<Node> trie_{Node{}};  // the root comes first
};

}  // namespace lockstep::bpe
