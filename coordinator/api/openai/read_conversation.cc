#include "coordinator/api/openai/read_conversation.h"

#include <algorithm>
#include <array>

#include "coordinator/api/generate/characters.h"
#include "coordinator/api/generate/fields.h"
#include "coordinator/api/generate/limits.h"

namespace lockstep {
namespace {

using Json = Fields::Json;

// Those that ChatMessage has members for.
constexpr std::array<std::string_view, 6> kMessageFields = {
    "role", "content", "reasoning", "reasoning_content", "tool_calls", "tool_call_id"};

// Text parts are joined by line breaks, as vLLM joins them.
Result<std::string> read_content(const Fields& message, const std::string& path) {
  const Json* content = message.find("content");
  if (!content) return std::string();
  if (content->is_string()) return content->get_ref<const std::string&>();
  if (!content->is_array()) return message.mismatch("content", "a string or an array of parts");
  std::string joined;
  for (size_t i = 0; i < content->size(); ++i) {
    const Json& part = (*content)[i];
    if (!part.is_object()) return invalid("{}content[{}] must be an object", path, i);
    const Fields fields(part, fmt::format("{}content[{}].", path, i));
    std::string type = "text";
    LS_TRY(fields.read("type", type));
    if (type != "text") {
      return invalid("{}content[{}] has the type \"{}\"; only text is supported", path, i,
                     shortened(type, 40));
    }
    const Json* text = fields.find("text");
    if (!text || !text->is_string()) return fields.mismatch("text", "a string");
    joined.append(i == 0 ? "" : "\n").append(text->get_ref<const std::string&>());
  }
  return joined;
}

// The inner part of {"type": "function", "function": {...}}, which is how OpenAI wraps a tool, a
// call and the choice of a tool.
Result<Fields> function_of(const Json& value, const std::string& path) {
  if (!value.is_object()) return invalid("{} must be an object", path);
  const Fields fields(value, path + ".");
  std::string type = "function";
  LS_TRY(fields.read("type", type));
  if (type != "function") {
    return invalid("{} has the type \"{}\"; only function is supported", path, shortened(type, 40));
  }
  const Json* function = fields.find("function");
  if (!function || !function->is_object()) return fields.mismatch("function", "an object");
  return Fields(*function, path + ".function.");
}

// Clients send the arguments as JSON text, and templates expect the object.
Result<PastToolCall> read_call(const SharedJson& value, const std::string& path, JsonInput& input) {
  LS_ASSIGN(const Fields function, function_of(*value, path));
  PastToolCall call;
  LS_TRY(Fields(*value, path + ".").read("id", call.id));
  LS_TRY(function.read("name", call.name));
  if (const Json* given = function.find("arguments"); given && given->is_object()) {
    call.arguments = SharedJson(value, given);
    return call;
  }
  std::string text;
  LS_TRY(function.read("arguments", text));
  if (!text.empty()) {
    LS_ASSIGN(call.arguments, input.parse_object(text, path + ".function.arguments"));
  }
  return call;
}

// Templates ask whether a message has a field, so a null or empty one must be absent.
SharedJson other_fields(const Json& message) {
  Json::object_t others;
  for (const auto& [key, value] : message.get_ref<const Json::object_t&>()) {
    if (value.empty() || std::ranges::count(kMessageFields, key) > 0) continue;
    others.reserve(message.size());
    others.emplace_back(key, value);
  }
  return others.empty() ? nullptr : std::make_shared<const Json>(std::move(others));
}

Result<ChatMessage> read_message(const SharedJson& value, size_t index, JsonInput& input) {
  if (!value->is_object()) return invalid("messages[{}] must be an object", index);
  const std::string path = fmt::format("messages[{}].", index);
  const Fields fields(*value, path);
  ChatMessage message{.others = other_fields(*value)};
  LS_TRY(fields.read("role", message.role));
  if (message.role == "developer") message.role = "system";
  LS_ASSIGN(message.content, read_content(fields, path));
  LS_TRY(fields.read("reasoning", message.reasoning));
  if (message.reasoning.empty()) LS_TRY(fields.read("reasoning_content", message.reasoning));
  LS_TRY(fields.read("tool_call_id", message.tool_call_id));

  const Json* calls = fields.find("tool_calls");
  if (!calls) return message;
  if (!calls->is_array()) return fields.mismatch("tool_calls", "an array");
  for (const Json& entry : *calls) {
    const std::string place = fmt::format("{}tool_calls[{}]", path, message.tool_calls.size());
    LS_ASSIGN(auto call, read_call(SharedJson(value, &entry), place, input));
    message.tool_calls.push_back(std::move(call));
  }
  return message;
}

Status read_tools(const SharedJson& body, std::vector<ToolOffer>& tools) {
  const Fields fields(*body);
  const Json* given = fields.find("tools");
  if (!given) return {};
  if (!given->is_array()) return fields.mismatch("tools", "an array");
  for (const Json& tool : *given) {
    LS_TRY(function_of(tool, fmt::format("tools[{}]", tools.size())));
    tools.push_back({.verbatim = SharedJson(body, &tool)});
  }
  return {};
}

Status read_tool_use(const Fields& fields, ToolUse& use) {
  LS_TRY(fields.read("parallel_tool_calls", use.parallel));
  const Json* choice = fields.find("tool_choice");
  if (!choice) return {};
  if (choice->is_object()) {
    use.mode = ToolUse::Mode::kNamed;
    LS_ASSIGN(const Fields function, function_of(*choice, "tool_choice"));
    if (!function.find("name")) return function.mismatch("name", "a string");
    return function.read("name", use.name);
  }
  const std::string word = choice->is_string() ? choice->get<std::string>() : "";
  if (word == "none") {
    use.mode = ToolUse::Mode::kNone;
  } else if (word == "required") {
    use.mode = ToolUse::Mode::kRequired;
  } else if (word != "auto") {
    return invalid("tool_choice must be none, auto, required, or an object that names a function");
  }
  return {};
}

// DeepSeek's own API switches reasoning with {"thinking": {"type": "disabled"}}.
Status read_thinking(const Fields& request, Conversation& conversation) {
  const Json* thinking = request.find("thinking");
  if (!thinking || !thinking->is_object()) return {};
  const Fields fields(*thinking, "thinking.");
  std::string type;
  LS_TRY(fields.read("type", type));
  if (type == "enabled" || type == "disabled") {
    conversation.enable_thinking = type == "enabled";
  } else if (type != "adaptive") {
    return fields.mismatch("type", "enabled, disabled or adaptive");
  }
  return {};
}

Status read_template_options(const SharedJson& body, Conversation& conversation) {
  const Fields fields(*body);
  if (const Json* variables = fields.find("chat_template_kwargs")) {
    if (!variables->is_object()) return fields.mismatch("chat_template_kwargs", "an object");
    conversation.variables = SharedJson(body, variables);
  }
  LS_TRY(fields.read("reasoning_effort", conversation.reasoning_effort));
  if (conversation.reasoning_effort == "none") conversation.enable_thinking = false;
  LS_TRY(read_thinking(fields, conversation));
  LS_TRY(fields.read("continue_final_message", conversation.continue_final_message));
  conversation.add_generation_prompt = !conversation.continue_final_message;
  return fields.read("add_generation_prompt", conversation.add_generation_prompt);
}

}  // namespace

Result<Conversation> read_conversation(const SharedJson& body, JsonInput& input) {
  const Fields fields(*body);
  Conversation conversation;
  const Json* messages = fields.find("messages");
  if (!messages || !messages->is_array()) return fields.mismatch("messages", "an array");
  if (messages->size() > kMaxMessages) {
    return invalid("messages lists {} messages; the limit is {}", messages->size(), kMaxMessages);
  }
  for (const Json& value : *messages) {
    LS_ASSIGN(auto message,
              read_message(SharedJson(body, &value), conversation.messages.size(), input));
    conversation.messages.push_back(std::move(message));
  }
  LS_TRY(read_tools(body, conversation.tools));
  LS_TRY(read_tool_use(fields, conversation.tool_use));
  LS_TRY(read_template_options(body, conversation));
  return conversation;
}

}  // namespace lockstep
