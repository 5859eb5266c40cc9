#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "coordinator/text/byte_range.h"
#include "coordinator/text/tokenizer/spec.h"

namespace lockstep::bpe {

// Finds added tokens in text: the leftmost, and of those the longest.
class AddedTokens {
 public:
  // An added token, or else the text between two.
  struct Part {
    std::optional<TokenId> id;
    std::string_view text;
    bool guarded = false;  // the token is special, or one of DeepSeek's markers
  };

  // `token.content`, which is not empty, is what will be looked for. Its first `lead` bytes are the
  // normaliser's prefix, which any space matches.
  void insert(const AddedToken& token, TokenId id, size_t lead);

  // No part is empty text. No guarded token is found that overlaps `plain`, which ascends.
  std::vector<Part> split(std::string_view text, bool parse_special,
                          std::span<const ByteRange> plain = {}) const;

 private:
  struct Entry {
    AddedToken token;
    TokenId id = 0;
    size_t lead = 0;
    bool guarded = false;
  };

  struct Node {
    std::map<char, size_t> children;
    std::optional<Entry> entry;
  };

  const Entry* longest_at(std::string_view text, size_t at, std::span<const ByteRange> plain) const;

  std::vector<Node> trie_{Node{}};  // the root comes first
};

}  // namespace lockstep::bpe
