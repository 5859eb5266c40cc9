#include "coordinator/text/tokenizer/model.h"

#include <algorithm>
#include <utility>

#include "coordinator/text/tokenizer/byte_alphabet.h"
#include "coordinator/text/tokenizer/unicode.h"

namespace lockstep::bpe {
namespace {

uint64_t pair_key(TokenId left, TokenId right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint64_t>(right);
}

}  // namespace

Result<Model> Model::create(const ModelSpec& spec) {
  Model model;
  model.rules_ = spec.rules;
  model.ids_.reserve(spec.tokens.size());
  for (TokenId id = 0; id < std::ssize(spec.tokens); ++id) {
    const std::string& token = spec.tokens[id];
    if (token.empty()) continue;
    if (find_invalid_utf8(token)) return invalid("token {} is not valid UTF-8", id);
    model.ids_[token] = id;
    const auto [code, size] = first_character(token);
    if (size == token.size()) model.character_ids_[code] = id;
  }
  if (model.ids_.empty()) return invalid("the vocabulary is empty");
  if (spec.rules.byte_fallback) {
    for (int byte = 0; byte < 256; ++byte) model.byte_ids_[byte] = model.find(to_byte_token(byte));
  }
  if (const auto& unk = spec.rules.unk_token) {
    model.unk_id_ = model.find(*unk);
    if (!model.unk_id_) return invalid("the unk_token '{}' is not in the vocabulary", *unk);
  }
  LS_TRY(model.add_merges(spec));
  return model;
}

Status Model::add_merges(const ModelSpec& spec) {
  merges_.reserve(spec.merges.size());
  for (int32_t index = 0; index < std::ssize(spec.merges); ++index) {
    const auto& [left, right] = spec.merges[index];
    const auto left_id = find(left);
    const auto right_id = find(right);
    const auto result = find(left + right);
    if (!left_id || !right_id || !result) {
      const std::string missing = !left_id ? left : !right_id ? right : left + right;
      return invalid("merge {} needs '{}', which is not in the vocabulary", index, missing);
    }
    merges_[pair_key(*left_id, *right_id)] = {spec.ranks.empty() ? index : spec.ranks[index],
                                              *result};
  }
  return {};
}

std::optional<TokenId> Model::find(std::string_view spelling) const {
  const auto found = ids_.find(spelling);
  if (found == ids_.end()) return std::nullopt;
  return found->second;
}

const Model::Merge* Model::find_merge(TokenId left, TokenId right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

bool Model::append_byte_tokens(std::string_view character, std::vector<TokenId>& ids) const {
  const auto has_token = [this](unsigned char byte) { return byte_ids_[byte].has_value(); };
  if (!std::ranges::all_of(character, has_token)) return false;
  for (const unsigned char byte : character) ids.push_back(*byte_ids_[byte]);
  return true;
}

void Model::spell_out(std::string_view word, std::vector<TokenId>& ids) const {
  // As in the tokenizers library, an unknown character is written out at the next known one, and
  // so after any byte tokens between them.
  bool unknown = false;
  const auto write_unknown = [&] {
    if (std::exchange(unknown, false)) ids.push_back(*unk_id_);
  };
  while (!word.empty()) {
    const auto [code, size] = first_character(word);
    if (const auto found = character_ids_.find(code); found != character_ids_.end()) {
      write_unknown();
      ids.push_back(found->second);
    } else if (!append_byte_tokens(word.substr(0, size), ids) && unk_id_) {
      if (!rules_.fuse_unk) write_unknown();
      unknown = true;
    }
    word.remove_prefix(size);
  }
  write_unknown();
}

}  // namespace lockstep::bpe
