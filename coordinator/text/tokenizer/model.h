#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "coordinator/text/tokenizer/spec.h"

namespace lockstep::bpe {

// The vocabulary and its merges.
class Model {
 public:
  struct Merge {
    int32_t rank = 0;
    TokenId result = 0;
  };

  static Result<Model> create(const ModelSpec& spec);

  std::optional<TokenId> find(std::string_view spelling) const;
  const Merge* find_merge(TokenId left, TokenId right) const;

  // Appends the tokens that merging starts from: one for each character that has one.
  void spell_out(std::string_view word, std::vector<TokenId>& ids) const;

  bool ignores_merges() const { return rules_.ignore_merges; }

 private:
  struct SpellingHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  Status add_merges(const ModelSpec& spec);
  bool append_byte_tokens(std::string_view character, std::vector<TokenId>& ids) const;

  MergeRules rules_;
  std::unordered_map<std::string, TokenId, SpellingHash, std::equal_to<>> ids_;
  std::unordered_map<char32_t, TokenId> character_ids_;
  std::unordered_map<uint64_t, Merge> merges_;        // by both ids
  std::array<std::optional<TokenId>, 256> byte_ids_;  // all unset without byte fallback
  std::optional<TokenId> unk_id_;
};

}  // namespace lockstep::bpe
