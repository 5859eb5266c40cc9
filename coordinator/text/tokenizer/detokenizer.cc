#include "coordinator/text/tokenizer/detokenizer.h"

#include <algorithm>
#include <utility>

#include "coordinator/text/tokenizer/unicode.h"

namespace lockstep {

Detokenizer::Detokenizer(Tokenizer tokenizer, std::span<const TokenId> prompt,
                         DecodeOptions options)
    : tokenizer_(std::move(tokenizer)), options_(std::move(options)) {
  for (const TokenId id : prompt) push(id);
}

std::string Detokenizer::push(TokenId id) {
  if (options_.skip_special && tokenizer_.is_special(id) &&
      std::ranges::count(options_.keep, id) == 0) {
    return {};
  }
  const std::string_view bytes = tokenizer_.token_bytes(id);
  if (bytes.empty()) return {};
  unfinished_ += std::exchange(opening_, false) ? tokenizer_.opening_bytes(id) : bytes;
  std::string text;
  const size_t left = bpe::append_repaired(unfinished_, text);
  unfinished_.erase(0, unfinished_.size() - left);
  return text;
}

std::string Detokenizer::flush() {
  if (unfinished_.empty()) return {};
  unfinished_.clear();
  return std::string(bpe::kReplacementCharacter);
}

}  // namespace lockstep
