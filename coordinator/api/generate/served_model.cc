#include "coordinator/api/generate/served_model.h"

#include <xxhash.h>

#include <algorithm>

#include "coordinator/api/generate/limits.h"
#include "coordinator/api/generate/template_input.h"
#include "system/log.h"

namespace lockstep {
namespace {

Failure no_tokenizer() {
  return invalid(
      "this server has no tokenizer: send token ids, or start the server with --tokenizer");
}

std::optional<TokenId> find_added_bos(const Tokenizer& tokenizer) {
  const auto plain = tokenizer.encode("a", {.add_special = false});
  const auto framed = tokenizer.encode("a");
  if (!plain || !framed || plain->empty() || framed->size() <= plain->size()) return std::nullopt;
  if (framed->front() == plain->front()) return std::nullopt;
  return framed->front();
}

// Many templates fail on null content, or print "None". But DeepSeek's first ones write a message's
// calls only beside it, and would otherwise drop them without a word.
bool needs_null_beside_calls(const ChatTemplate& chat_template, const Tokenizer& tokenizer) {
  constexpr const char* kName = "a_probing_call";
  Conversation conversation;
  conversation.messages.push_back({.role = "user", .content = "?"});
  conversation.messages.push_back({.role = "assistant"});
  conversation.messages.back().tool_calls.push_back({.id = "123456789", .name = kName});
  const auto writes_call = [&](bool null) {
    const TemplateInput input = TemplateInput::of(conversation, null).value();
    const auto chat = chat_template.render_traced(
        {.messages = input.messages.get(), .special_tokens = tokenizer.named_tokens()});
    return chat && chat->text.find(kName) != std::string::npos;
  };
  return !writes_call(false) && writes_call(true);
}

}  // namespace

Result<ServedModel> ServedModel::load(const ModelSpec& spec,
                                      const std::optional<std::filesystem::path>& tokenizer_path,
                                      std::string_view chat_template_flag,
                                      const ModelSettings& settings) {
  std::optional<Tokenizer> tokenizer;
  std::optional<ChatTemplate> chat_template;
  if (tokenizer_path) {
    LS_ASSIGN(tokenizer, Tokenizer::load(*tokenizer_path));
    LS_ASSIGN(chat_template,
              ChatTemplate::load(*tokenizer_path, chat_template_flag, spec.model_type));
  }
  ServedModel model(spec, std::move(tokenizer), std::move(chat_template));
  model.settings_ = settings;
  LS_ASSIGN(model.syntax_, reply::choose_syntax(model.template_source(), settings.tool_call_parser,
                                                settings.reasoning_parser));
  if (const Tokenizer* words = model.tokenizer()) {
    model.markers_ = reply::marker_tokens(model.syntax_, *words);
    model.reasoning_markers_ = reply::marker_tokens({.reasoning = model.syntax_.reasoning}, *words);
  }
  if (!settings.defaults_from.empty()) {
    LS_ASSIGN(model.sampling_defaults_, SamplingDefaults::read(settings.defaults_from));
    log_info("sampling defaults: {}", model.sampling_defaults_.text());
  }
  model.digest_ = model.make_digest();
  return model;
}

ServedModel::ServedModel(const ModelSpec& spec, std::optional<Tokenizer> tokenizer,
                         std::optional<ChatTemplate> chat_template)
    : type_(spec.model_type),
      vocab_size_(spec.vocab_size),
      eos_ids_(spec.eos_ids),
      tokenizer_(std::move(tokenizer)),
      chat_template_(std::move(chat_template)) {
  if (tokenizer_) {
    const auto eos = tokenizer_->eos_id();
    if (eos && std::ranges::count(eos_ids_, *eos) == 0) eos_ids_.push_back(*eos);
    added_bos_ = find_added_bos(*tokenizer_);
    null_beside_calls_ = chat_template_ && needs_null_beside_calls(*chat_template_, *tokenizer_);
    for (TokenId id = 0; id < tokenizer_->vocab_size(); ++id) {
      longest_token_ = std::max(longest_token_, tokenizer_->token_bytes(id).size());
    }
  }
  std::erase_if(eos_ids_, [&](TokenId id) { return id < 0 || id >= vocab_size_; });
  std::ranges::sort(eos_ids_);
}

TokenBytes ServedModel::grammar_tokens() const {
  TokenBytes tokens(std::min(vocab_size_, tokenizer_->vocab_size()));
  for (TokenId id = 0; id < std::ssize(tokens); ++id) {
    if (!tokenizer_->is_special(id) || std::ranges::binary_search(markers_, id)) {
      tokens[id] = tokenizer_->token_bytes(id);
    }
  }
  return tokens;
}

Result<TokenizedPrompt> ServedModel::tokenize(const PromptSource& prompt,
                                              std::optional<bool> add_special, int context) const {
  if (const auto* ids = std::get_if<std::vector<TokenId>>(&prompt)) return TokenizedPrompt{*ids};
  if (const auto* conversation = std::get_if<Conversation>(&prompt)) {
    // As in transformers, a template says what special tokens its model expects.
    return tokenize_chat(*conversation, add_special.value_or(false), context);
  }
  LS_ASSIGN(auto ids, encode_within(std::get<std::string>(prompt),
                                    {.add_special = add_special.value_or(true)}, context));
  return TokenizedPrompt{std::move(ids)};
}

Result<std::string> ServedModel::detokenize(std::span<const TokenId> ids, bool skip_special) const {
  if (!tokenizer_) return no_tokenizer();
  size_t bytes = 0;
  for (const TokenId id : ids) bytes += id < 0 ? 0 : tokenizer_->token_bytes(id).size();
  if (bytes > kMaxRequestBytes) {
    return invalid("the tokens make {} bytes of text; the limit is {}", bytes, kMaxRequestBytes);
  }
  LS_TRY(check_ids(ids, "tokens"));
  return tokenizer_->decode(ids, {.skip_special = skip_special});
}

Status ServedModel::check_ids(std::span<const TokenId> ids, std::string_view field) const {
  for (const TokenId id : ids) {
    if (id < 0 || id >= vocab_size_) {
      return invalid("{} has the token id {}; the model's ids are 0 to {}", field, id,
                     vocab_size_ - 1);
    }
  }
  return {};
}

Result<std::vector<TokenId>> ServedModel::encode(std::string_view text, bool add_special) const {
  return encode_within(text, {.add_special = add_special}, std::numeric_limits<int>::max());
}

Result<TokenizedPrompt> ServedModel::tokenize_chat(const Conversation& conversation,
                                                   bool add_special, int context) const {
  if (!tokenizer_) return no_tokenizer();
  if (!chat_template_) {
    return invalid("this model has no chat template: start the server with --chat-template");
  }
  LS_ASSIGN(TemplateInput input, TemplateInput::of(conversation, null_beside_calls_));
  if (syntax_.reasoning == reply::ReasoningSyntax::kMiniMax) input.add_thinking_mode();
  TokenizedPrompt prompt;
  if (input.tools) {
    LS_ASSIGN(auto tools, reply::Tools::read(*input.tools));
    prompt.tools = std::make_shared<const reply::Tools>(std::move(tools));
  }
  LS_ASSIGN(const ChatText chat, chat_template_->render_traced(
                                     {.messages = input.messages.get(),
                                      .tools = input.tools.get(),
                                      .variables = input.variables.get(),
                                      .add_generation_prompt = conversation.add_generation_prompt,
                                      .continue_final_message = conversation.continue_final_message,
                                      .special_tokens = tokenizer_->named_tokens(),
                                      .now = std::chrono::system_clock::now()}));
  if (chat.text.empty()) return invalid("the chat template made no text of these messages");
  EncodeOptions options{.add_special = add_special};
  if (!settings_.special_tokens_in_content) options.plain = chat.client;
  LS_ASSIGN(prompt.ids, encode_within(chat.text, options, context));
  prompt.start = reply::find_start(syntax_.reasoning, chat, conversation.continue_final_message);
  return prompt;
}

Result<std::vector<TokenId>> ServedModel::encode_within(std::string_view text,
                                                        EncodeOptions options, int context) const {
  if (!tokenizer_) return no_tokenizer();
  if (const size_t least = text.size() / longest_token_; least > static_cast<size_t>(context)) {
    return invalid("this model's maximum context length is {} tokens; the prompt has at least {}",
                   context, least);
  }
  LS_ASSIGN(auto ids, tokenizer_->encode(text, options));
  if (options.add_special && added_bos_ && ids.size() > 1 && ids[1] == *added_bos_) {
    ids.erase(ids.begin());
  }
  return ids;
}

std::string_view ServedModel::template_source() const {
  return chat_template_ ? std::string_view(chat_template_->source()) : std::string_view();
}

uint64_t ServedModel::make_digest() const {
  uint64_t digest = 0;
  const auto mix = [&](std::string_view text) {
    digest = XXH3_64bits_withSeed(text.data(), text.size(), digest);
  };
  for (TokenId id = 0; tokenizer_ && id < tokenizer_->vocab_size(); ++id) {
    mix(tokenizer_->token_bytes(id));
  }
  for (const TokenId id : eos_ids_) mix(std::to_string(id));
  mix(template_source());
  mix(sampling_defaults_.text());
  mix(fmt::format("{} {} {} {}", added_bos_.value_or(-1), static_cast<int>(syntax_.calls),
                  static_cast<int>(syntax_.reasoning), settings_.special_tokens_in_content));
  return digest;
}

}  // namespace lockstep
