#pragma once

#include <string_view>

#include "grammar/matcher.h"
#include "grammar/shape.h"
#include "tests/support/results.h"

namespace lockstep::grammar {

// Token n is byte n, for the first 256. The model's vocabulary is larger than the tokenizer's.
inline constexpr TokenId kStop = 256;
inline constexpr TokenId kSpecial = 257;
inline constexpr int kVocabSize = 301;

// The longer ones cross the borders of strings, escapes and characters.
inline const TokenBytes& test_tokens() {
  static const TokenBytes tokens = [] {
    TokenBytes all;
    for (int byte = 0; byte < 256; ++byte) all.emplace_back(1, static_cast<char>(byte));
    all.insert(all.end(),
               {"", "", "\",", "\"}", "ab\"", "a\\n", "\\\"", "\": \"", "abc", "12", "é",
                "\xed\xa0", "\xf0\x9f", "\\ud83d", "\\udc00", "\"]", "a\",\"", "\xc0\xa2"});
    return all;
  }();
  return tokens;
}

inline Compiler& test_compiler() {
  static Compiler compiler(test_tokens(), kVocabSize);
  return compiler;
}

inline Matcher matcher_of(const Shape& shape, std::vector<TokenId> stop_ids = {kStop}) {
  return {must(test_compiler().compile(must(make(shape)))), std::move(stop_ids)};
}

inline std::vector<TokenId> allowed(Matcher& matcher) {
  std::vector<uint32_t> mask(mask_words(kVocabSize), ~0U);
  must(matcher.fill(mask));
  std::vector<TokenId> ids;
  for (TokenId id = 0; id < std::ssize(mask) * 32; ++id) {
    if ((mask[id / 32] >> (id % 32)) & 1) ids.push_back(id);
  }
  return ids;
}

}  // namespace lockstep::grammar
