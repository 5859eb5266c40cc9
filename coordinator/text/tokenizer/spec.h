#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/sampling.h"

// A tokenizer as plain values, whatever file it came from. The steps mean what those of the same
// names do in Hugging Face's tokenizers library. All strings are UTF-8.

namespace lockstep {
namespace bpe {

struct Pattern {
  std::string text;
  bool regex = false;  // in Oniguruma's syntax; otherwise a literal
};

struct UnicodeForm {
  bool compose = true;         // NFC, rather than NFD
  bool compatibility = false;  // NFKC or NFKD
};

struct Prepend {
  std::string text;
};

struct Replace {
  Pattern pattern;
  std::string content;
};

enum class SplitBehavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

struct Split {
  Pattern pattern;
  SplitBehavior behavior = SplitBehavior::kIsolated;
  bool invert = false;
};

// Spells each byte as one printable character.
struct ByteLevel {
  bool add_prefix_space = false;
  bool use_regex = true;  // first split as GPT-2 does
};

enum class PrependScheme { kAlways, kFirst, kNever };

// Spells a space as `replacement`.
struct Metaspace {
  std::string replacement = "▁";
  PrependScheme prepend = PrependScheme::kAlways;
  bool split = true;
};

// Reads "<0x0A>" as that byte.
struct ByteFallback {};

// Later steps see the whole text, not each token.
struct Fuse {};

// Removes up to this many copies of `content` from either end.
struct Strip {
  std::string content = " ";
  int start = 0;
  int stop = 0;
};

using NormalizerStep = std::variant<UnicodeForm, Prepend, Replace>;
using PreTokenizerStep = std::variant<Split, ByteLevel, Metaspace>;
using DecoderStep = std::variant<ByteLevel, Metaspace, Replace, ByteFallback, Fuse, Strip>;

struct MergeRules {
  bool byte_fallback = false;            // an unknown character becomes its "<0xNN>" tokens
  std::optional<std::string> unk_token;  // or else this. With neither it is dropped.
  bool fuse_unk = false;                 // one unk_token for a run of them
  bool ignore_merges = false;            // a word that is a token is taken whole
};

struct ModelSpec {
  std::vector<std::string> tokens;                          // by id; empty where there is none
  std::vector<std::pair<std::string, std::string>> merges;  // by rank
  // One for each merge, where some are equal. Empty: a merge's rank is its index.
  std::vector<int32_t> ranks;
  MergeRules rules;
};

// Found in the text before it is split into words.
struct AddedToken {
  std::string content;
  bool special = false;
  bool normalized = false;   // look in the normalised text
  bool lstrip = false;       // take the white space before it
  bool rstrip = false;       // and after it
  bool single_word = false;  // not next to a word character
  bool verbatim = false;     // decodes to `content`, whatever the decoder would make of that
};

}  // namespace bpe

struct TokenizerSpec {
  bpe::ModelSpec model;
  // Those that the model lacks take the next ids, in order. A repeat replaces the earlier flags.
  std::vector<bpe::AddedToken> added_tokens;
  std::vector<bpe::NormalizerStep> normalizer;
  std::vector<bpe::PreTokenizerStep> pre_tokenizer;
  // Unset: tokens are joined with spaces.
  std::optional<std::vector<bpe::DecoderStep>> decoder;
  // What `add_special` puts before and after a sequence.
  std::vector<TokenId> prefix;
  std::vector<TokenId> suffix;
  std::map<std::string, std::string> named_tokens;
};

}  // namespace lockstep
