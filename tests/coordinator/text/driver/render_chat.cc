// Renders the cases on standard input, one JSON object a line, for comparison with transformers.
// A case has `template` or `folder`, and the fields of ChatPrompt with `now` in microseconds. Each
// answer is a line {"text": ...} or {"error": ...}.

#include <iostream>
#include <nlohmann/json.hpp>

#include "coordinator/text/chat_template.h"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;

Result<ChatTemplate> template_of(const Json& input) {
  if (input.contains("template")) return ChatTemplate::parse(input["template"].get<std::string>());
  LS_ASSIGN(auto loaded, ChatTemplate::load(input.at("folder").get<std::string>()));
  if (!loaded) return not_found("the folder has no chat template");
  return *loaded;
}

Result<std::string> render(Json input) {
  LS_ASSIGN(const ChatTemplate chat_template, template_of(input));
  const auto field = [&](const char* name) {
    return input.contains(name) ? &input[name] : nullptr;
  };
  const std::chrono::microseconds now(input.value("now", int64_t{0}));
  return chat_template.render({
      .messages = field("messages"),
      .tools = field("tools"),
      .variables = field("variables"),
      .add_generation_prompt = input.value("add_generation_prompt", false),
      .continue_final_message = input.value("continue_final_message", false),
      .special_tokens = input.value("special_tokens", std::map<std::string, std::string>()),
      .now = std::chrono::system_clock::time_point(now),
  });
}

}  // namespace
}  // namespace lockstep

int main() {
  using lockstep::Json;
  for (std::string line; std::getline(std::cin, line);) {
    const auto text = lockstep::render(Json::parse(line));
    std::cout << (text ? Json{{"text", *text}} : Json{{"error", text.error().message}}) << '\n';
  }
}
