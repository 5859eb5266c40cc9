#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "checkpoint/model_spec.h"
#include "coordinator/api/generate/generation_request.h"
#include "coordinator/text/chat_template.h"
#include "coordinator/text/tokenizer/tokenizer.h"

namespace lockstep {

// The model as clients meet it: its vocabulary, and the way from their text to its ids. Immutable.
class ServedModel {
 public:
  static Result<ServedModel> load(const ModelSpec& spec,
                                  const std::optional<std::filesystem::path>& tokenizer_path,
                                  std::string_view chat_template_flag);

  ServedModel(const ModelSpec& spec, std::optional<Tokenizer> tokenizer,
              std::optional<ChatTemplate> chat_template);

  const std::string& type() const { return type_; }
  int vocab_size() const { return vocab_size_; }
  const std::vector<TokenId>& eos_ids() const { return eos_ids_; }
  const Tokenizer* tokenizer() const { return tokenizer_ ? &*tokenizer_ : nullptr; }
  bool has_chat_template() const { return chat_template_.has_value(); }

  // A lower bound on a text's tokens that takes no tokenizing.
  size_t least_tokens(std::string_view text) const { return text.size() / longest_token_; }

  Result<std::string> render(const Conversation& conversation) const;

  // With `add_special`, a tokenizer that adds BOS adds none to a text that begins with one.
  Result<std::vector<TokenId>> encode(std::string_view text, bool add_special) const;

 private:
  std::string type_;
  int vocab_size_;
  std::vector<TokenId> eos_ids_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  std::optional<TokenId> added_bos_;  // set if the tokenizer puts it before every text
  size_t longest_token_ = 1;          // in bytes
};

}  // namespace lockstep
