#include "coordinator/text/chat_template.h"

#include <string.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "coordinator/text/jinja/template.h"
#include "coordinator/text/jinja/unicode.h"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kMaxInputDepth = 128;

// As in transformers, this marks where the last message ends; its space shows whether the
// template trims.
constexpr std::string_view kEndMark = "CONTINUE_FINAL_MESSAGE_TAG ";

bool nests_deeper_than(const Json& json, int levels) {
  if (!json.is_structured()) return false;
  return levels == 0 || std::any_of(json.begin(), json.end(), [&](const Json& item) {
           return nests_deeper_than(item, levels - 1);
         });
}

bool is_array_of_objects(const Json& json) {
  return json.is_array() &&
         std::all_of(json.begin(), json.end(), [](const Json& item) { return item.is_object(); });
}

bool is_given(const Json* json) { return json && !json->is_null(); }

Status validate(const ChatPrompt& prompt) {
  if (!prompt.messages || !is_array_of_objects(*prompt.messages) || prompt.messages->empty()) {
    return invalid("messages must be an array of one or more objects");
  }
  if (is_given(prompt.tools) && !is_array_of_objects(*prompt.tools)) {
    return invalid("tools must be an array of objects");
  }
  if (is_given(prompt.variables)) {
    if (!prompt.variables->is_object()) return invalid("template variables must be an object");
    for (const char* name : {"messages", "tools", "add_generation_prompt"}) {
      if (prompt.variables->contains(name)) {
        return invalid("'{}' cannot be set as a template variable", name);
      }
    }
  }
  for (const Json* json : {prompt.messages, prompt.tools, prompt.variables}) {
    if (json && nests_deeper_than(*json, kMaxInputDepth)) {
      return invalid("the nesting of the input exceeds the limit of {} levels", kMaxInputDepth);
    }
  }
  if (prompt.continue_final_message && prompt.add_generation_prompt) {
    return invalid("continue_final_message and add_generation_prompt cannot both be true");
  }
  return {};
}

Result<jinja::Rendering> render_once(const jinja::Template& compiled, const ChatPrompt& prompt,
                                     const Json& messages) {
  const Json none;
  const Json add_generation_prompt = prompt.add_generation_prompt;
  const Json special_tokens = prompt.special_tokens;
  jinja::Variables variables = {{"documents", &none}};
  // Some templates spell a special token with the role, as in '<|' + role + '|>'.
  jinja::Trusted trusted{.roles = {"system", "developer", "user", "assistant", "tool", "function",
                                   "ipython", "observation"}};
  for (auto entry = special_tokens.begin(); entry != special_tokens.end(); ++entry) {
    variables[entry.key()] = &entry.value();
    trusted.variables.insert(entry.key());
  }
  if (is_given(prompt.variables)) {
    for (auto entry = prompt.variables->begin(); entry != prompt.variables->end(); ++entry) {
      variables[entry.key()] = &entry.value();
      trusted.variables.erase(entry.key());
    }
  }
  variables["messages"] = &messages;
  variables["tools"] = prompt.tools ? prompt.tools : &none;
  variables["add_generation_prompt"] = &add_generation_prompt;
  return compiled.render(variables, prompt.now, {}, trusted);
}

// Returns whether there were any to turn from objects into JSON text.
bool serialize_arguments(Json& messages) {
  bool any = false;
  for (Json& message : messages) {
    if (!message.contains("tool_calls")) continue;
    for (Json& call : message["tool_calls"]) {
      if (!call.contains("function") || !call["function"].contains("arguments")) continue;
      Json& arguments = call["function"]["arguments"];
      if (!arguments.is_object()) continue;
      arguments = arguments.dump(-1, ' ', false, Json::error_handler_t::replace);
      any = true;
    }
  }
  return any;
}

// DeepSeek's templates add a call's arguments to a string, which fails for an object.
Result<ChatText> render_messages(const jinja::Template& compiled, const ChatPrompt& prompt,
                                 const Json& messages) {
  auto rendering = render_once(compiled, prompt, messages);
  if (!rendering) {
    Json serialized = messages;
    if (serialize_arguments(serialized)) {
      if (auto second = render_once(compiled, prompt, serialized)) rendering = std::move(second);
    }
  }
  LS_TRY(rendering);
  return ChatText{std::move(rendering->text), std::move(rendering->foreign)};
}

// A message's content, or the last text among its parts. Null if it has none.
std::string* final_text(Json& message) {
  if (!message.contains("content")) return nullptr;
  Json& content = message["content"];
  if (!content.is_array()) return content.get_ptr<std::string*>();
  for (auto part = content.rbegin(); part != content.rend(); ++part) {
    if (part->contains("text")) return (*part)["text"].get_ptr<std::string*>();
  }
  return nullptr;
}

Result<ChatText> render_unfinished(const jinja::Template& compiled, const ChatPrompt& prompt) {
  Json messages = *prompt.messages;
  std::string* text = final_text(messages.back());
  if (!text) return invalid("continue_final_message needs text in the last message");
  const std::string essence(jinja::without_leading_space(jinja::without_trailing_space(*text)));
  *text += kEndMark;
  LS_ASSIGN(ChatText chat, render_messages(compiled, prompt, messages));
  std::string& rendered = chat.text;
  const size_t end = rendered.rfind(jinja::without_trailing_space(kEndMark));
  if (end == std::string::npos ||
      !memmem(rendered.data(), rendered.size(), essence.data(), essence.size())) {
    return invalid("continue_final_message is set, but the template drops or alters that message");
  }
  const bool trimmed = rendered.compare(end, kEndMark.size(), kEndMark) != 0;
  rendered.resize(end);
  if (trimmed) rendered.resize(jinja::without_trailing_space(rendered).size());
  std::erase_if(chat.client, [&](ByteRange range) { return range.begin >= rendered.size(); });
  for (ByteRange& range : chat.client) range.end = std::min(range.end, rendered.size());
  return chat;
}

}  // namespace

Result<std::string> ChatTemplate::render(const ChatPrompt& prompt) const {
  LS_ASSIGN(ChatText chat, render_traced(prompt));
  return std::move(chat.text);
}

Result<ChatText> ChatTemplate::render_traced(const ChatPrompt& prompt) const {
  LS_TRY(validate(prompt));
  const auto& compiled = is_given(prompt.tools) && tool_use_ ? tool_use_ : default_;
  if (!compiled) {
    return invalid("the model has a chat template only for tool use; set --chat-template");
  }
  if (prompt.continue_final_message) return render_unfinished(*compiled, prompt);
  return render_messages(*compiled, prompt, *prompt.messages);
}

}  // namespace lockstep
