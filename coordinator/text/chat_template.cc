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

Result<std::string> render_messages(const jinja::Template& compiled, const ChatPrompt& prompt,
                                    const Json& messages) {
  const Json none;
  const Json add_generation_prompt = prompt.add_generation_prompt;
  const Json special_tokens = prompt.special_tokens;
  jinja::Variables variables = {{"documents", &none}};
  for (const Json* object : {&special_tokens, prompt.variables}) {
    if (!is_given(object)) continue;
    for (auto entry = object->begin(); entry != object->end(); ++entry) {
      variables[entry.key()] = &entry.value();
    }
  }
  variables["messages"] = &messages;
  variables["tools"] = prompt.tools ? prompt.tools : &none;
  variables["add_generation_prompt"] = &add_generation_prompt;
  return compiled.render(variables, prompt.now);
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

Result<std::string> render_unfinished(const jinja::Template& compiled, const ChatPrompt& prompt) {
  Json messages = *prompt.messages;
  std::string* text = final_text(messages.back());
  if (!text) return invalid("continue_final_message needs text in the last message");
  const std::string essence(jinja::without_leading_space(jinja::without_trailing_space(*text)));
  *text += kEndMark;
  LS_ASSIGN(std::string rendered, render_messages(compiled, prompt, messages));
  const size_t end = rendered.rfind(jinja::without_trailing_space(kEndMark));
  if (end == std::string::npos ||
      !memmem(rendered.data(), rendered.size(), essence.data(), essence.size())) {
    return invalid("continue_final_message is set, but the template drops or alters that message");
  }
  const bool trimmed = rendered.compare(end, kEndMark.size(), kEndMark) != 0;
  rendered.resize(end);
  if (trimmed) rendered.resize(jinja::without_trailing_space(rendered).size());
  return rendered;
}

}  // namespace

Result<std::string> ChatTemplate::render(const ChatPrompt& prompt) const {
  LS_TRY(validate(prompt));
  const auto& compiled = is_given(prompt.tools) && tool_use_ ? tool_use_ : default_;
  if (!compiled) {
    return invalid("the model has a chat template only for tool use; set --chat-template");
  }
  if (prompt.continue_final_message) return render_unfinished(*compiled, prompt);
  return render_messages(*compiled, prompt, *prompt.messages);
}

}  // namespace lockstep
