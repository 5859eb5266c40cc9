#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "coordinator/text/tokenizer/spec.h"

namespace lockstep::bpe {

// The bytes that a token stands for.
struct TokenBytes {
  std::string opening;  // as the first token of a text
  std::string later;
};

// Turns spellings into bytes, once, at load. A decoder under which a token's bytes would depend on
// its neighbours is refused: no stream could be decoded a token at a time.
Result<std::vector<TokenBytes>> decode_vocabulary(
    const std::vector<std::string>& spellings,
    const std::optional<std::vector<DecoderStep>>& decoder);

}  // namespace lockstep::bpe
