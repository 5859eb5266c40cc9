#include "coordinator/api/generate/served_model.h"

#include <algorithm>
#include <nlohmann/json.hpp>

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

}  // namespace

Result<ServedModel> ServedModel::load(const ModelSpec& spec,
                                      const std::optional<std::filesystem::path>& tokenizer_path,
                                      std::string_view chat_template_flag) {
  if (!tokenizer_path) return ServedModel(spec, std::nullopt, std::nullopt);
  LS_ASSIGN(auto tokenizer, Tokenizer::load(*tokenizer_path));
  LS_ASSIGN(auto chat_template, ChatTemplate::load(*tokenizer_path, chat_template_flag));
  return ServedModel(spec, std::move(tokenizer), std::move(chat_template));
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
    for (TokenId id = 0; id < tokenizer_->vocab_size(); ++id) {
      longest_token_ = std::max(longest_token_, tokenizer_->token_bytes(id).size());
    }
  }
  std::erase_if(eos_ids_, [&](TokenId id) { return id < 0 || id >= vocab_size_; });
  std::ranges::sort(eos_ids_);
}

Result<std::string> ServedModel::render(const Conversation& conversation) const {
  using Json = nlohmann::ordered_json;
  if (!tokenizer_) return no_tokenizer();
  if (!chat_template_) {
    return invalid("this model has no chat template: start the server with --chat-template");
  }
  if (conversation.messages.empty()) return invalid("messages must not be empty");
  Json messages = Json::array();
  for (const ChatMessage& message : conversation.messages) {
    if (message.role.empty()) return invalid("messages[{}].role is required", messages.size());
    Json& entry = messages.emplace_back(Json::object());
    entry["role"] = message.role;
    entry["content"] = message.content;
    if (message.others) entry.update(*message.others);
  }
  return chat_template_->render({.messages = &messages,
                                 .variables = conversation.variables.get(),
                                 .add_generation_prompt = conversation.add_generation_prompt,
                                 .continue_final_message = conversation.continue_final_message,
                                 .special_tokens = tokenizer_->named_tokens(),
                                 .now = std::chrono::system_clock::now()});
}

Result<std::vector<TokenId>> ServedModel::encode(std::string_view text, bool add_special) const {
  if (!tokenizer_) return no_tokenizer();
  LS_ASSIGN(auto ids, tokenizer_->encode(text, {.add_special = add_special}));
  if (add_special && added_bos_ && ids.size() > 1 && ids[1] == *added_bos_) ids.erase(ids.begin());
  return ids;
}

}  // namespace lockstep
