#include "coordinator/api/generate/template_input.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "coordinator/api/generate/limits.h"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;

// An ordered object that grows copies its values, with all that is nested in them.
Json::object_t object_with_room(size_t keys) {
  Json::object_t object;
  object.reserve(keys);
  return object;
}

Json call_json(const PastToolCall& call) {
  Json::object_t function = object_with_room(2);
  function["name"] = call.name;
  function["arguments"] = call.arguments ? *call.arguments : Json::object();
  Json::object_t entry = object_with_room(3);
  if (!call.id.empty()) entry["id"] = call.id;
  entry["type"] = "function";
  entry["function"] = std::move(function);
  return entry;
}

// Templates ask `'tool_calls' in message`, so what is empty must be absent.
Result<Json> message_json(const ChatMessage& message, size_t index, bool null_beside_calls) {
  if (message.role.empty()) return invalid("messages[{}].role is required", index);
  Json::object_t entry = object_with_room(6 + (message.others ? message.others->size() : 0));
  entry["role"] = message.role;
  const bool only_calls = message.content.empty() && !message.tool_calls.empty();
  entry["content"] = only_calls && null_beside_calls ? Json() : Json(message.content);
  if (!message.reasoning.empty()) {
    entry["reasoning"] = message.reasoning;
    entry["reasoning_content"] = message.reasoning;
  }
  for (const PastToolCall& call : message.tool_calls) {
    if (call.name.empty()) return invalid("messages[{}] has a tool call without a name", index);
    entry["tool_calls"].push_back(call_json(call));
  }
  if (!message.tool_call_id.empty()) entry["tool_call_id"] = message.tool_call_id;
  if (message.others) {
    for (const auto& field : message.others->items()) entry[field.key()] = field.value();
  }
  return Json(std::move(entry));
}

// Templates print tools whole, and a null must give the same prompt as an omitted field.
Json without_nulls(const Json& value) {
  if (!value.is_object()) return value;
  Json::object_t kept = object_with_room(value.size());
  for (const auto& [key, field] : value.get_ref<const Json::object_t&>()) {
    if (!field.is_null()) kept.emplace_back(key, key == "function" ? without_nulls(field) : field);
  }
  return kept;
}

Json tool_json(const ToolOffer& tool) {
  if (tool.verbatim) return without_nulls(*tool.verbatim);
  Json::object_t function = object_with_room(3);
  function["name"] = tool.name;
  if (!tool.description.empty()) function["description"] = tool.description;
  if (tool.parameters) function["parameters"] = *tool.parameters;
  Json::object_t entry = object_with_room(2);
  entry["type"] = "function";
  entry["function"] = std::move(function);
  return entry;
}

SharedJson variables_json(const Conversation& conversation) {
  if (!conversation.reasoning_effort && !conversation.enable_thinking) {
    return conversation.variables;
  }
  Json variables = conversation.variables ? *conversation.variables : Json::object();
  if (conversation.reasoning_effort) {
    variables.emplace("reasoning_effort", *conversation.reasoning_effort);
  }
  if (conversation.enable_thinking) {
    variables.emplace("enable_thinking", *conversation.enable_thinking);
    variables.emplace("thinking", *conversation.enable_thinking);  // DeepSeek's name for it
  }
  return std::make_shared<const Json>(std::move(variables));
}

}  // namespace

Result<TemplateInput> TemplateInput::of(const Conversation& conversation, bool null_beside_calls) {
  if (conversation.messages.empty()) return invalid("messages must not be empty");
  if (conversation.messages.size() > kMaxMessages) {
    return invalid("messages lists {} messages; the limit is {}", conversation.messages.size(),
                   kMaxMessages);
  }
  if (conversation.tools.size() > kMaxTools) {
    return invalid("tools lists {} tools; the limit is {}", conversation.tools.size(), kMaxTools);
  }
  Json::array_t messages;
  for (const ChatMessage& message : conversation.messages) {
    LS_ASSIGN(Json entry, message_json(message, messages.size(), null_beside_calls));
    messages.push_back(std::move(entry));
  }
  Json::array_t tools;
  for (const ToolOffer& tool : conversation.tools) tools.push_back(tool_json(tool));
  return TemplateInput{
      .messages = std::make_shared<const Json>(std::move(messages)),
      .tools = tools.empty() ? nullptr : std::make_shared<const Json>(std::move(tools)),
      .variables = variables_json(conversation)};
}

void TemplateInput::add_thinking_mode() {
  if (!variables || !variables->is_object() || variables->contains("thinking_mode")) return;
  const auto usual = variables->find("enable_thinking");
  if (usual == variables->end() || !usual->is_boolean()) return;
  Json extended = *variables;
  extended["thinking_mode"] = usual->get<bool>() ? "enabled" : "disabled";
  variables = std::make_shared<const Json>(std::move(extended));
}

}  // namespace lockstep
