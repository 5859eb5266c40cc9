#pragma once

#include <string>

namespace lockstep::fuzz {

// The text of a tokenizer.json whose special tokens are <s> and </s>. Only with `all_bytes` can it
// spell every text.
std::string byte_level_tokenizer(bool all_bytes);
std::string sentencepiece_tokenizer(bool all_bytes);

}  // namespace lockstep::fuzz
