#include "coordinator/text/tokenizer/gguf_vocabulary.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <string_view>
#include <unordered_set>

namespace lockstep::bpe {
namespace {

constexpr char kTokensKey[] = "tokenizer.ggml.tokens";
constexpr char kKindsKey[] = "tokenizer.ggml.token_type";
constexpr char kScoresKey[] = "tokenizer.ggml.scores";
constexpr char kMergesKey[] = "tokenizer.ggml.merges";

// Trying every cut of a token takes time in the square of its length.
constexpr size_t kMaxScoredBytes = 1024;

Status require_one_each(const GgufMetadata& metadata, const char* key, size_t size, size_t tokens) {
  if (size == tokens) return {};
  return metadata.refuse(key, fmt::format("has {} entries, and there are {} tokens", size, tokens));
}

Result<std::vector<double>> read_scores(const GgufMetadata& metadata, size_t tokens) {
  if (!metadata.has(kScoresKey)) return std::vector<double>(tokens);
  LS_ASSIGN(auto scores, metadata.numbers(kScoresKey));
  LS_TRY(require_one_each(metadata, kScoresKey, scores.size(), tokens));
  const auto bad = std::ranges::find_if(scores, [](double score) { return std::isnan(score); });
  if (bad == scores.end()) return scores;
  return metadata.refuse(kScoresKey, fmt::format("has NaN for token {}", bad - scores.begin()));
}

// Text never merges into a control token or a byte, however it spells them.
bool takes_part_in_merges(TokenKind kind) {
  return kind == TokenKind::kNormal || kind == TokenKind::kUserDefined ||
         kind == TokenKind::kUndefined;
}

}  // namespace

Result<GgufVocabulary> read_vocabulary(const GgufMetadata& metadata) {
  GgufVocabulary vocabulary;
  LS_ASSIGN(vocabulary.tokens, metadata.texts(kTokensKey));
  const size_t count = vocabulary.tokens.size();
  if (count == 0) return metadata.refuse(kTokensKey, "is empty");
  vocabulary.kinds.assign(count, TokenKind::kNormal);
  if (!metadata.has(kKindsKey)) return vocabulary;
  LS_ASSIGN(const auto kinds, metadata.integers(kKindsKey));
  LS_TRY(require_one_each(metadata, kKindsKey, kinds.size(), count));
  for (size_t id = 0; id < count; ++id) {
    if (kinds[id] < 0 || kinds[id] > static_cast<int>(TokenKind::kByte)) {
      return metadata.refuse(kKindsKey,
                             fmt::format("gives token {} the unknown type {}", id, kinds[id]));
    }
    vocabulary.kinds[id] = static_cast<TokenKind>(kinds[id]);
  }
  return vocabulary;
}

Status read_listed_merges(const GgufMetadata& metadata, ModelSpec& model) {
  LS_ASSIGN(const auto merges, metadata.texts(kMergesKey));
  model.merges.reserve(merges.size());
  for (const std::string& merge : merges) {
    const size_t space = merge.find(' ', 1);
    if (space == std::string::npos || space + 1 == merge.size()) {
      return metadata.refuse(
          kMergesKey,
          fmt::format("entry {} is not two tokens with a space between them", model.merges.size()));
    }
    model.merges.emplace_back(merge.substr(0, space), merge.substr(space + 1));
  }
  return {};
}

Status read_scored_merges(const GgufMetadata& metadata, const GgufVocabulary& vocabulary,
                          ModelSpec& model) {
  const std::vector<std::string>& tokens = vocabulary.tokens;
  LS_ASSIGN(const std::vector<double> scores, read_scores(metadata, tokens.size()));
  std::vector<double> best_first = scores;
  std::ranges::sort(best_first, std::greater());

  std::unordered_set<std::string_view> parts(tokens.size());
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (takes_part_in_merges(vocabulary.kinds[id])) parts.insert(tokens[id]);
  }
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (!takes_part_in_merges(vocabulary.kinds[id])) continue;
    const std::string_view token = tokens[id];
    if (token.size() > kMaxScoredBytes) {
      return metadata.refuse(kTokensKey, fmt::format("entry {} has {} bytes; the limit is {}", id,
                                                     token.size(), kMaxScoredBytes));
    }
    const auto rank =
        std::ranges::lower_bound(best_first, scores[id], std::greater()) - best_first.begin();
    for (size_t cut = 1; cut < token.size(); ++cut) {
      if (!parts.contains(token.substr(0, cut)) || !parts.contains(token.substr(cut))) continue;
      model.merges.emplace_back(token.substr(0, cut), token.substr(cut));
      model.ranks.push_back(static_cast<int32_t>(rank));
    }
  }
  return {};
}

}  // namespace lockstep::bpe
