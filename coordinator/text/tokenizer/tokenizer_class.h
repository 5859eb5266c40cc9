#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/text/tokenizer/spec.h"

namespace lockstep::bpe {

// What the files beside tokenizer.json say about it.
struct TokenizerConfig {
  std::string model_type;
  std::string tokenizer_class;
  std::optional<bool> add_prefix_space;
  bool legacy = false;
  std::vector<AddedToken> added_tokens;  // by id
  // "bos_token" and so on. Unset where the file says null, which turns a class's default off.
  std::map<std::string, std::optional<AddedToken>> named_tokens;
  std::vector<AddedToken> extra_special_tokens;
};

// Changes `spec` as transformers 5's AutoTokenizer does. Its GPT-2, Llama and Qwen2 classes keep
// the file's vocabulary, merges and post-processor, and bring their own steps and default tokens.
void apply_config(TokenizerConfig config, TokenizerSpec& spec);

}  // namespace lockstep::bpe
