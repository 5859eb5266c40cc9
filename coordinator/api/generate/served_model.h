#pragma once

#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/request.h"
#include "checkpoint/model_spec.h"
#include "coordinator/api/generate/generation_request.h"
#include "coordinator/api/generate/model_settings.h"
#include "coordinator/api/generate/sampling_defaults.h"
#include "coordinator/text/chat_template.h"
#include "coordinator/text/reply/syntax.h"
#include "coordinator/text/reply/tools.h"
#include "coordinator/text/tokenizer/tokenizer.h"

namespace lockstep {

struct TokenizedPrompt {
  std::vector<TokenId> ids;
  // Of a conversation: where it leaves the model, and the tools that it offers, if any.
  reply::Start start = reply::Start::kContent;
  std::shared_ptr<const reply::Tools> tools;
};

// The model as clients meet it: its vocabulary, and the way from their text to its ids. Immutable.
class ServedModel {
 public:
  static Result<ServedModel> load(const ModelSpec& spec,
                                  const std::optional<std::filesystem::path>& tokenizer_path,
                                  std::string_view chat_template_flag,
                                  const ModelSettings& settings = {});

  ServedModel(const ModelSpec& spec, std::optional<Tokenizer> tokenizer,
              std::optional<ChatTemplate> chat_template);

  const std::string& type() const { return type_; }
  int vocab_size() const { return vocab_size_; }
  const std::vector<TokenId>& eos_ids() const { return eos_ids_; }
  const Tokenizer* tokenizer() const { return tokenizer_ ? &*tokenizer_ : nullptr; }
  bool has_chat_template() const { return chat_template_.has_value(); }
  const SamplingDefaults& sampling_defaults() const { return sampling_defaults_; }
  reply::Syntax syntax() const { return syntax_; }
  // The special tokens that reasoning, and perhaps calls, are written in, ascending.
  const std::vector<TokenId>& markers(bool of_calls) const {
    return of_calls ? markers_ : reasoning_markers_;
  }
  // The operator asked for no tool-call parser, as opposed to none being found.
  bool leaves_calls_in_content() const { return settings_.tool_call_parser == "none"; }

  // Names the vocabulary, the template, the settings and the defaults.
  uint64_t digest() const { return digest_; }
  // The vocabulary as grammars see it. Needs a tokenizer.
  TokenBytes grammar_tokens() const;

  // The ids that a request with this prompt would begin from. Unless `add_special` is set, special
  // tokens are added to a text, and not to a conversation. A text that cannot fit `context` tokens
  // is refused before it is tokenized.
  Result<TokenizedPrompt> tokenize(const PromptSource& prompt, std::optional<bool> add_special,
                                   int context = std::numeric_limits<int>::max()) const;
  Result<std::string> detokenize(std::span<const TokenId> ids, bool skip_special = false) const;
  // Errors call the ids `field`.
  Status check_ids(std::span<const TokenId> ids, std::string_view field) const;

  // With `add_special`, a tokenizer that adds BOS adds none to a text that begins with one.
  Result<std::vector<TokenId>> encode(std::string_view text, bool add_special) const;

 private:
  Result<TokenizedPrompt> tokenize_chat(const Conversation& conversation, bool add_special,
                                        int context) const;
  Result<std::vector<TokenId>> encode_within(std::string_view text, EncodeOptions options,
                                             int context) const;
  std::string_view template_source() const;
  uint64_t make_digest() const;

  std::string type_;
  int vocab_size_;
  std::vector<TokenId> eos_ids_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  std::optional<TokenId> added_bos_;  // set if the tokenizer puts it before every text
  size_t longest_token_ = 1;          // in bytes
  bool null_beside_calls_ = false;    // as in TemplateInput
  SamplingDefaults sampling_defaults_;
  reply::Syntax syntax_;
  std::vector<TokenId> markers_;
  std::vector<TokenId> reasoning_markers_;
  ModelSettings settings_;
  uint64_t digest_ = 0;
};

}  // namespace lockstep
