#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::bpe {

// What a GGUF file with a byte-level vocabulary says only by a name, in tokenizer.ggml.pre.
struct WordRules {
  std::vector<std::string> patterns;  // each cuts the pieces that the one before it leaves
  bool ignore_merges = false;         // as in MergeRules
  bool add_bos = false;               // unless the file says
  bool compose = false;               // the text is put in NFC first
};

std::optional<WordRules> word_rules_named(std::string_view name);

}  // namespace lockstep::bpe
