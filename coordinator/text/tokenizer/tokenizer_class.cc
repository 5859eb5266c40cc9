#include "coordinator/text/tokenizer/tokenizer_class.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string_view>

#include "coordinator/text/tokenizer/word_patterns.h"

namespace lockstep::bpe {
namespace {

enum class TokenizerClass { kFile, kGpt2, kLlama, kQwen2 };

// The order in which named tokens that the vocabulary lacks are given ids.
constexpr std::array<std::string_view, 7> kStandardNames{
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

TokenizerClass declared_class(const TokenizerConfig& config) {
  using enum TokenizerClass;
  const std::string_view type = config.model_type;
  // For these model types transformers does not believe the class that a checkpoint names.
  if (type == "qwen2") return kQwen2;
  for (const char* family : {"mistral", "ministral", "mixtral", "deepseek_"}) {
    if (type.starts_with(family)) return kFile;
  }
  std::string_view name = config.tokenizer_class;
  if (name.ends_with("Fast")) name.remove_suffix(4);
  if (name.empty()) {
    if (type == "qwen2_moe" || type == "qwen3" || type == "qwen3_moe") return kQwen2;
    return type == "gpt2" ? kGpt2 : kFile;
  }
  if (name == "GPT2Tokenizer") return kGpt2;
  if (name == "LlamaTokenizer") return kLlama;
  return name == "Qwen2Tokenizer" ? kQwen2 : kFile;
}

// A class's steps would garble a vocabulary of the other kind. DeepSeek's Llama checkpoints name
// LlamaTokenizer for a byte-level one; transformers excepts them by their hub ids.
TokenizerClass choose_class(const TokenizerConfig& config, const TokenizerSpec& spec) {
  const bool byte_level = std::ranges::any_of(spec.pre_tokenizer, [](const PreTokenizerStep& step) {
    return std::holds_alternative<ByteLevel>(step);
  });
  const TokenizerClass declared = declared_class(config);
  return byte_level == (declared != TokenizerClass::kLlama) ? declared : TokenizerClass::kFile;
}

void default_to(const char* content, std::initializer_list<const char*> names,
                TokenizerConfig& config) {
  for (const char* name : names) config.named_tokens.try_emplace(name, AddedToken{content});
}

void become_gpt2(TokenizerConfig& config, TokenizerSpec& spec) {
  spec.model.rules = {};
  spec.normalizer = {};
  spec.pre_tokenizer = {ByteLevel{config.add_prefix_space.value_or(false)}};
  spec.decoder.emplace().emplace_back(ByteLevel{});
  default_to("<|endoftext|>", {"bos_token", "eos_token", "unk_token"}, config);
}

void become_qwen2(TokenizerConfig& config, TokenizerSpec& spec) {
  spec.model.rules = {};
  spec.normalizer = {UnicodeForm{}};
  spec.pre_tokenizer = {Split{{kQwen2Words, true}},
                        ByteLevel{config.add_prefix_space.value_or(false), false}};
  spec.decoder.emplace().emplace_back(ByteLevel{});
  default_to("<|endoftext|>", {"eos_token", "unk_token", "pad_token"}, config);
}

void become_llama(TokenizerConfig& config, TokenizerSpec& spec) {
  const bool prefix = config.add_prefix_space.value_or(true);
  const PrependScheme scheme = config.legacy ? PrependScheme::kAlways : PrependScheme::kFirst;
  spec.model.rules = {.byte_fallback = true};
  spec.normalizer = {};
  spec.pre_tokenizer = {
      Metaspace{.prepend = prefix ? scheme : PrependScheme::kNever, .split = false}};
  spec.decoder = std::vector<DecoderStep>{Replace{{"▁"}, " "}, ByteFallback{}, Fuse{},
                                          Strip{.start = prefix ? 1 : 0}};
  default_to("<s>", {"bos_token"}, config);
  default_to("</s>", {"eos_token"}, config);
  default_to("<unk>", {"unk_token"}, config);
}

// A token that was already added keeps its flags, except that a class makes it special, and
// Qwen2's also clears the rest.
void add_special(AddedToken token, TokenizerClass kind, bool named, TokenizerSpec& spec) {
  auto& added = spec.added_tokens;
  const auto known =
      std::ranges::find(added.rbegin(), added.rend(), token.content, &AddedToken::content);
  if (kind == TokenizerClass::kQwen2) {
    added.push_back({.content = token.content, .special = true});
  } else if (known == added.rend()) {
    token.special = true;
    added.push_back(std::move(token));
  } else if (named && kind != TokenizerClass::kFile) {
    known->special = true;
  }
}

void add_tokens(const TokenizerConfig& config, TokenizerClass kind, TokenizerSpec& spec) {
  spec.added_tokens.insert(spec.added_tokens.end(), config.added_tokens.begin(),
                           config.added_tokens.end());
  const auto add_named = [&](const std::string& name) {
    const auto found = config.named_tokens.find(name);
    if (found == config.named_tokens.end() || !found->second) return;
    if (!spec.named_tokens.try_emplace(name, found->second->content).second) return;
    add_special(*found->second, kind, true, spec);
  };
  for (const std::string_view name : kStandardNames) add_named(std::string(name));
  for (const auto& entry : config.named_tokens) add_named(entry.first);
  for (const AddedToken& token : config.extra_special_tokens) add_special(token, kind, false, spec);
}

}  // namespace

void apply_config(TokenizerConfig config, TokenizerSpec& spec) {
  const TokenizerClass kind = choose_class(config, spec);
  if (kind == TokenizerClass::kGpt2) become_gpt2(config, spec);
  if (kind == TokenizerClass::kLlama) become_llama(config, spec);
  if (kind == TokenizerClass::kQwen2) become_qwen2(config, spec);
  add_tokens(config, kind, spec);
}

}  // namespace lockstep::bpe
