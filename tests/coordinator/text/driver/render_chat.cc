// Renders the cases on standard input, one JSON object a line, for comparison with transformers.
// A case has `template`, `built_in` or `folder`, or none to keep the last one's, and the fields of
// ChatPrompt with `now` in microseconds. Each answer is a line {"text": ...} or {"error": ...}. A
// case with `trace` also gets the client's ranges, and with a folder its ids. One with `reply` is
// not rendered: it gets the calls in that text, by the template's syntax.

#include <iostream>
#include <nlohmann/json.hpp>

#include "coordinator/text/chat_template.h"
#include "coordinator/text/reply/parser.h"
#include "coordinator/text/tokenizer/tokenizer.h"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;

Result<ChatTemplate> template_of(const Json& input) {
  if (input.contains("template")) return ChatTemplate::parse(input["template"].get<std::string>());
  LS_ASSIGN(auto loaded,
            ChatTemplate::load(input.value("folder", ""), input.value("built_in", "")));
  if (!loaded) return not_found("the folder has no chat template");
  return *loaded;
}

Result<ChatText> render(const ChatTemplate& chat_template, const Json& input) {
  const auto field = [&](const char* name) {
    return input.contains(name) ? &input[name] : nullptr;
  };
  const std::chrono::microseconds now(input.value("now", int64_t{0}));
  return chat_template.render_traced({
      .messages = field("messages"),
      .tools = field("tools"),
      .variables = field("variables"),
      .add_generation_prompt = input.value("add_generation_prompt", false),
      .continue_final_message = input.value("continue_final_message", false),
      .special_tokens = input.value("special_tokens", std::map<std::string, std::string>()),
      .now = std::chrono::system_clock::time_point(now),
  });
}

Result<Json> parse_calls(const ChatTemplate& chat_template, const Json& input) {
  LS_ASSIGN(const reply::Syntax syntax, reply::choose_syntax(chat_template.source()));
  LS_ASSIGN(const reply::Tools tools, reply::Tools::read(input["tools"]));
  reply::Parser parser({.syntax = syntax, .tools = std::make_shared<const reply::Tools>(tools)});
  reply::Delta delta;
  parser.push(input["reply"].get<std::string>(), delta);
  parser.finish(delta);
  Json calls = Json::array();
  for (const reply::CallDelta& call : delta.calls) {
    calls.push_back({{"name", call.name}, {"arguments", call.arguments}});
  }
  return Json{{"calls", calls}};
}

Result<Json> answer(const ChatTemplate& chat_template, const Json& input) {
  if (input.contains("reply")) return parse_calls(chat_template, input);
  LS_ASSIGN(const ChatText chat, render(chat_template, input));
  Json output = {{"text", chat.text}};
  if (!input.contains("trace")) return output;
  output["client"] = Json::array();
  for (const auto [begin, end] : chat.client) output["client"].push_back({begin, end});
  if (!input.contains("folder")) return output;
  LS_ASSIGN(const Tokenizer tokenizer, Tokenizer::load(input["folder"].get<std::string>()));
  LS_ASSIGN(output["ids"],
            tokenizer.encode(chat.text, {.add_special = false, .plain = chat.client}));
  return output;
}

}  // namespace
}  // namespace lockstep

int main() {
  using namespace lockstep;
  Result<ChatTemplate> current = invalid("no template was given");
  for (std::string line; std::getline(std::cin, line);) {
    const Json input = Json::parse(line);
    if (input.contains("template") || input.contains("built_in") || input.contains("folder")) {
      current = template_of(input);
    }
    const Result<Json> output = current ? answer(*current, input) : Failure(current.error());
    std::cout << (output ? *output : Json{{"error", output.error().message}}) << '\n';
  }
}
