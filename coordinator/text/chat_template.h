#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "coordinator/text/byte_range.h"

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

// A rendered conversation. Its ids, with the special tokens that a client typed kept plain, are
//   tokenizer.encode(chat.text, {.add_special = false, .plain = chat.client});
// and without `.plain` they are those of transformers.
struct ChatText {
  std::string text;
  // Whatever is not the template's own text, `special_tokens` or a standard role.
  std::vector<ByteRange> client;
};

// A model's Jinja chat template, which renders as it does in transformers. It is immutable, cheap
// to copy, and may be used by many threads at once.
class ChatTemplate {
 public:
  // The template that `flag` gives (the value of --chat-template: a file, a name, or the template's
  // text). When that is empty, the one in `model`, a folder or a GGUF file, or else the built-in
  // one of ModelSpec::model_type. nullopt: there is none.
  static Result<std::optional<ChatTemplate>> load(const std::filesystem::path& model,
                                                  std::string_view flag = {},
                                                  std::string_view model_type = {});

  // A syntax error names its line.
  static Result<ChatTemplate> parse(std::string_view source);

  // Every failure is ErrorCode::kInvalid. That of raise_exception has the template's own message.
  Result<std::string> render(const ChatPrompt& prompt) const;
  // The same text, and where it came from.
  Result<ChatText> render_traced(const ChatPrompt& prompt) const;

  // The text of the template that a request with tools gets.
  const std::string& source() const { return *source_; }

 private:
  ChatTemplate() = default;

  // At least one is set.
  std::shared_ptr<const jinja::Template> default_;
  std::shared_ptr<const jinja::Template> tool_use_;
  std::shared_ptr<const std::string> source_;
};

}  // namespace lockstep
