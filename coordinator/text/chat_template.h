#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace lockstep {

namespace jinja {
class Template;
}

// What a chat template sees. The JSON values are borrowed for the call.
struct ChatPrompt {
  const nlohmann::ordered_json* messages = nullptr;  // required: a non-empty array of objects
  const nlohmann::ordered_json* tools = nullptr;     // optional: an array of objects
  // Optional: an object of further variables, such as enable_thinking. They may replace special
  // tokens, but not messages, tools or add_generation_prompt.
  const nlohmann::ordered_json* variables = nullptr;
  bool add_generation_prompt = true;
  // Ends the text inside the last message. Excludes add_generation_prompt.
  bool continue_final_message = false;
  std::map<std::string, std::string> special_tokens;  // "bos_token" -> "<s>", ...
  std::chrono::system_clock::time_point now;          // strftime_now prints it as local time
};

// A model's Jinja chat template, which renders as it does in transformers. It is immutable, cheap
// to copy, and may be used by many threads at once.
class ChatTemplate {
 public:
  // The template that `flag` gives (the value of --chat-template: a file, or the template's text),
  // or that of `model`, a folder or a GGUF file, when `flag` is empty. nullopt: the model has none.
  static Result<std::optional<ChatTemplate>> load(const std::filesystem::path& model,
                                                  std::string_view flag = {});

  // A syntax error names its line.
  static Result<ChatTemplate> parse(std::string_view source);

  // Every failure is ErrorCode::kInvalid. That of raise_exception has the template's own message.
  Result<std::string> render(const ChatPrompt& prompt) const;

 private:
  ChatTemplate() = default;

  // At least one is set.
  std::shared_ptr<const jinja::Template> default_;
  std::shared_ptr<const jinja::Template> tool_use_;
};

}  // namespace lockstep
