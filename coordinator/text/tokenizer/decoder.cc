#include "coordinator/text/tokenizer/decoder.h"

#include "coordinator/text/tokenizer/byte_alphabet.h"
#include "coordinator/text/tokenizer/regex.h"

namespace lockstep::bpe {
namespace {

void strip(const Strip& step, std::string& bytes) {
  const size_t size = step.content.size();
  for (int i = 0; i < step.start && bytes.starts_with(step.content); ++i) bytes.erase(0, size);
  for (int i = 0; i < step.stop && bytes.ends_with(step.content); ++i) {
    bytes.resize(bytes.size() - size);
  }
}

// Applies each step to every token.
class VocabularyDecoder {
 public:
  explicit VocabularyDecoder(std::vector<TokenBytes>& tokens) : tokens_(tokens) {}

  Status operator()(const ByteLevel&) {
    LS_TRY(require_spellings("ByteLevel"));
    // Added tokens may lie outside the alphabet, and then stand for themselves.
    rewrite([](std::string& token) { token = from_byte_alphabet(token).value_or(token); });
    spelled_ = false;
    fused_ = true;
    return {};
  }

  Status operator()(const Metaspace& step) {
    LS_TRY(require_spellings("Metaspace"));
    return replace({step.replacement}, step.prepend == PrependScheme::kNever ? " " : "", " ");
  }

  Status operator()(const Replace& step) {
    LS_TRY(require_spellings("Replace"));
    return replace(step.pattern, step.content, step.content);
  }

  Status operator()(const ByteFallback&) {
    LS_TRY(require_spellings("ByteFallback"));
    rewrite([](std::string& token) {
      if (const auto byte = from_byte_token(token)) token.assign(1, *byte);
    });
    spelled_ = false;
    return {};
  }

  Status operator()(const Fuse&) {
    spelled_ = false;
    fused_ = true;
    return {};
  }

  Status operator()(const Strip& step) {
    if (!fused_) {
      LS_TRY(require_spellings("Strip"));
      rewrite([&](std::string& token) { strip(step, token); });
      return {};
    }
    if (step.start > 1 || step.stop > 0 || step.content.size() != 1) {
      return invalid("once tokens are joined, Strip is supported only for one leading byte");
    }
    for (TokenBytes& token : tokens_) strip(step, token.opening);
    return {};
  }

 private:
  Status require_spellings(std::string_view step) const {
    if (spelled_) return {};
    return invalid("{} is not supported after ByteLevel, ByteFallback or Fuse", step);
  }

  template <class Change>
  void rewrite(const Change& change) {
    for (TokenBytes& token : tokens_) {
      change(token.opening);
      change(token.later);
    }
  }

  Status replace(const Pattern& pattern, std::string_view opening, std::string_view later) {
    LS_ASSIGN(const Regex regex, Regex::compile(pattern));
    for (TokenBytes& token : tokens_) {
      LS_ASSIGN(token.opening, regex.replace_all(token.opening, opening));
      LS_ASSIGN(token.later, regex.replace_all(token.later, later));
    }
    return {};
  }

  std::vector<TokenBytes>& tokens_;
  bool spelled_ = true;  // each token is still UTF-8, and apart from its neighbours
  bool fused_ = false;
};

}  // namespace

Result<std::vector<TokenBytes>> decode_vocabulary(
    const std::vector<std::string>& spellings,
    const std::optional<std::vector<DecoderStep>>& decoder) {
  std::vector<TokenBytes> tokens;
  tokens.reserve(spellings.size());
  for (const std::string& spelling : spellings) {
    tokens.push_back({spelling, decoder || spelling.empty() ? spelling : " " + spelling});
  }
  if (!decoder) return tokens;
  VocabularyDecoder apply(tokens);
  for (const DecoderStep& step : *decoder) LS_TRY(std::visit(apply, step));
  return tokens;
}

}  // namespace lockstep::bpe
