#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/sampling.h"
#include "coordinator/text/byte_range.h"

namespace lockstep {

struct TokenizerSpec;

struct EncodeOptions {
  // Add what the tokenizer puts around a sequence, such as BOS. Off for a rendered chat template,
  // which writes its own.
  bool add_special = true;
  // Read "<s>" in the text as that special token, rather than as three characters.
  bool parse_special = true;
  // No special token is read where it would take a byte of these. They ascend, and are borrowed.
  std::span<const ByteRange> plain = {};
};

struct DecodeOptions {
  bool skip_special = false;
  std::vector<TokenId> keep = {};  // special tokens that are never skipped
};

// A BPE tokenizer. It is immutable: copies share one vocabulary, and any thread may use it.
class Tokenizer {
 public:
  static constexpr size_t kMaxTextBytes = size_t{64} << 20;

  // `model` is a GGUF file, or a folder with tokenizer.json and perhaps tokenizer_config.json,
  // special_tokens_map.json and config.json.
  static Result<Tokenizer> load(const std::filesystem::path& model);
  // Whether `model` has anything for load() to read, sound or not.
  static Result<bool> exists_in(const std::filesystem::path& model);
  static Result<Tokenizer> create(TokenizerSpec spec);

  // Text that is not UTF-8, or is longer than kMaxTextBytes, is an error.
  Result<std::vector<TokenId>> encode(std::string_view text, EncodeOptions options = {}) const;

  // Always UTF-8: bytes that form no character become U+FFFD. Models pad their vocabularies, so an
  // id that names no token decodes to nothing.
  std::string decode(std::span<const TokenId> ids, DecodeOptions options = {}) const;

  // What a token adds in the middle of a text, which may be part of a character. Empty for an id
  // that names no token.
  std::string_view token_bytes(TokenId id) const;
  bool is_special(TokenId id) const;

  // The token that the vocabulary spells this way, such as "<|im_end|>".
  std::optional<TokenId> find(std::string_view spelling) const;

  // One more than the largest id.
  int vocab_size() const;

  // "bos_token" -> "<s>" and so on: the variables that a chat template expects.
  const std::map<std::string, std::string>& named_tokens() const;
  std::optional<TokenId> eos_id() const;

 private:
  friend class Detokenizer;
  struct Parts;

  explicit Tokenizer(std::shared_ptr<const Parts> parts);

  // token_bytes for the first token of a text, where some tokenizers drop a space.
  std::string_view opening_bytes(TokenId id) const;

  std::shared_ptr<const Parts> parts_;
};

}  // namespace lockstep
