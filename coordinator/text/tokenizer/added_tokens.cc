#include "coordinator/text/tokenizer/added_tokens.h"

#include <algorithm>
#include <utility>

#include "coordinator/text/tokenizer/unicode.h"

namespace lockstep::bpe {
namespace {

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(last_character(before).code)) ||
         (!after.empty() && is_word_character(first_character(after).code));
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_white_space(last_character(text).code)) {
    text.remove_suffix(last_character(text).size);
  }
  return text;
}

size_t leading_space(std::string_view text) {
  size_t size = 0;
  while (size < text.size() && is_white_space(first_character(text.substr(size)).code)) {
    size += first_character(text.substr(size)).size;
  }
  return size;
}

bool overlaps(std::span<const ByteRange> ranges, size_t begin, size_t end) {
  const auto next = std::ranges::upper_bound(ranges, begin, {}, &ByteRange::end);
  return next != ranges.end() && next->begin < end;
}

// DeepSeek's vocabularies do not call <｜User｜> and its like special, though they begin turns,
// nor ｜DSML｜, of which calls are made. MiniMax's counterpart of that is guarded likewise.
bool is_turn_marker(std::string_view spelling) {
  return (spelling.starts_with("<｜") && spelling.ends_with("｜>")) || spelling == "｜DSML｜" ||
         spelling == "]<]minimax[>[";
}

}  // namespace

void AddedTokens::insert(const AddedToken& token, TokenId id, size_t lead) {
  size_t node = 0;
  for (const char byte : token.content) {
    node = trie_[node].children.try_emplace(byte, trie_.size()).first->second;
    if (node == trie_.size()) trie_.emplace_back();
  }
  const bool guarded =
      token.special || is_turn_marker(std::string_view(token.content).substr(lead));
  trie_[node].entry = Entry{token, id, lead, guarded};
}

const AddedTokens::Entry* AddedTokens::longest_at(std::string_view text, size_t at,
                                                  std::span<const ByteRange> plain) const {
  const Entry* longest = nullptr;
  const Node* node = &trie_.front();
  for (const char byte : text.substr(at)) {
    const auto child = node->children.find(byte);
    if (child == node->children.end()) break;
    node = &trie_[child->second];
    if (!node->entry) continue;
    const Entry& entry = *node->entry;
    if (entry.guarded && overlaps(plain, at + entry.lead, at + entry.token.content.size())) {
      continue;
    }
    longest = &entry;
  }
  return longest;
}

std::vector<AddedTokens::Part> AddedTokens::split(std::string_view text, bool parse_special,
                                                  std::span<const ByteRange> plain) const {
  std::vector<Part> parts;
  size_t taken = 0;  // passes `at` when a token takes the white space after it
  for (size_t at = 0; at < text.size();) {
    const Entry* entry = longest_at(text, at, plain);
    if (entry == nullptr) {
      ++at;
      continue;
    }
    const AddedToken& token = entry->token;
    const size_t begin = std::exchange(at, at + token.content.size());
    if (token.special && !parse_special) continue;
    if (token.single_word && touches_word(text.substr(0, begin), text.substr(at))) continue;

    std::string_view before = text.substr(taken, std::max(begin, taken) - taken);
    if (token.lstrip) before = without_trailing_space(before);
    if (!before.empty()) parts.push_back({.text = before});
    parts.push_back({.id = entry->id, .guarded = entry->guarded});
    taken = token.rstrip ? std::max(at, taken) : at;
    if (token.rstrip) taken += leading_space(text.substr(taken));
  }
  if (taken < text.size()) parts.push_back({.text = text.substr(taken)});
  return parts;
}

}  // namespace lockstep::bpe
