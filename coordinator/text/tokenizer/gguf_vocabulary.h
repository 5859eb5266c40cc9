#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "checkpoint/gguf/metadata.h"
#include "coordinator/text/tokenizer/spec.h"

// The arrays of a GGUF vocabulary.

namespace lockstep::bpe {

// Numbered as in the file.
enum class TokenKind : uint8_t {
  kUndefined,
  kNormal,
  kUnknown,
  kControl,
  kUserDefined,
  kUnused,
  kByte,
};

struct GgufVocabulary {
  std::vector<std::string> tokens;  // not empty
  std::vector<TokenKind> kinds;     // one for each
};

Result<GgufVocabulary> read_vocabulary(const GgufMetadata& metadata);

// Sets the model's merges to those that the file lists.
Status read_listed_merges(const GgufMetadata& metadata, ModelSpec& model);

// Sets them as SentencePiece would: any two tokens that spell a third may merge, and those whose
// result has the best score go first.
Status read_scored_merges(const GgufMetadata& metadata, const GgufVocabulary& vocabulary,
                          ModelSpec& model);

}  // namespace lockstep::bpe
