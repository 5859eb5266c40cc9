#include "coordinator/api/anthropic/read_messages.h"

#include <utility>
#include <vector>

#include "coordinator/api/generate/characters.h"
#include "coordinator/api/generate/fields.h"
#include "coordinator/api/generate/json_input.h"
#include "coordinator/api/generate/read_options.h"

namespace lockstep {
namespace {

using Json = Fields::Json;

// An object with a "type": a content block, a tool, or one of several settings.
struct Typed {
  Fields fields;
  std::string path;
  std::string type;

  Failure unsupported(std::string_view supported) const {
    return invalid("{} has the type \"{}\"; this server supports only {} there", path,
                   shortened(type, 40), supported);
  }

  Result<std::string> text(const char* name) const {
    const Json* value = fields.find(name);
    if (!value || !value->is_string()) return fields.mismatch(name, "a string");
    return value->get_ref<const std::string&>();
  }

  Result<const Json*> object(const char* name) const {
    const Json* value = fields.find(name);
    if (!value || !value->is_object()) return fields.mismatch(name, "an object");
    return value;
  }
};

Result<Typed> read_typed(const Json& value, const std::string& path, const char* usual_type = "") {
  if (!value.is_object()) return invalid("{} must be an object", path);
  Typed typed{Fields(value, path + "."), path, usual_type};
  LS_TRY(typed.fields.read("type", typed.type));
  if (typed.type.empty()) return typed.fields.mismatch("type", "the name of a type");
  return typed;
}

// Blocks are joined by line breaks, as OpenAI's text parts are.
void add_text(std::string& joined, std::string_view text) {
  if (!joined.empty()) joined += '\n';
  joined += text;
}

// A string, or text blocks.
Result<std::string> read_text(const Json& content, const std::string& path) {
  if (content.is_string()) return content.get_ref<const std::string&>();
  if (!content.is_array()) return invalid("{} must be a string or an array of blocks", path);
  std::string joined;
  for (size_t i = 0; i < content.size(); ++i) {
    LS_ASSIGN(const Typed block, read_typed(content[i], fmt::format("{}[{}]", path, i)));
    if (block.type != "text") return block.unsupported("text");
    LS_ASSIGN(const std::string text, block.text("text"));
    add_text(joined, text);
  }
  return joined;
}

// What it makes shares the body's JSON.
class ConversationReader {
 public:
  explicit ConversationReader(SharedJson body) : body_(std::move(body)), fields_(*body_) {}

  Result<Conversation> read() && {
    if (const Json* system = fields_.find("system")) {
      LS_ASSIGN(std::string text, read_text(*system, "system"));
      if (!text.empty()) turn_of("system").content = std::move(text);
    }
    const Json* messages = fields_.find("messages");
    if (!messages || !messages->is_array()) return fields_.mismatch("messages", "an array");
    if (messages->empty()) return invalid("messages must not be empty");
    for (size_t i = 0; i < messages->size(); ++i) {
      LS_TRY(read_message((*messages)[i], fmt::format("messages[{}]", i)));
    }
    LS_TRY(continue_last_turn());
    LS_TRY(read_tools());
    LS_TRY(read_tool_choice());
    LS_TRY(read_thinking());
    return std::move(conversation_);
  }

 private:
  // Messages of one role that follow each other are one turn.
  ChatMessage& turn_of(const std::string& role) {
    std::vector<ChatMessage>& messages = conversation_.messages;
    if (messages.empty() || messages.back().role != role) messages.push_back({.role = role});
    return messages.back();
  }

  Status read_message(const Json& value, const std::string& path) {
    LS_ASSIGN(const Typed message, read_typed(value, path, "message"));
    LS_ASSIGN(const std::string role, message.text("role"));
    if (role != "user" && role != "assistant" && role != "system") {
      return invalid("{}.role must be user, assistant or system", path);
    }
    const Json* content = message.fields.find("content");
    if (!content) return message.fields.mismatch("content", "a string or an array of blocks");
    if (!content->is_array() || content->empty() || role == "system") {
      LS_ASSIGN(const std::string text, read_text(*content, path + ".content"));
      add_text(turn_of(role).content, text);
      return {};
    }
    for (size_t i = 0; i < content->size(); ++i) {
      LS_ASSIGN(const Typed block,
                read_typed((*content)[i], fmt::format("{}.content[{}]", path, i)));
      if (block.type == "text") {
        LS_ASSIGN(const std::string text, block.text("text"));
        add_text(turn_of(role).content, text);
      } else {
        LS_TRY(role == "user" ? read_tool_result(block) : read_assistant_block(block));
      }
    }
    return {};
  }

  Status read_tool_result(const Typed& block) {
    if (block.type != "tool_result") return block.unsupported("text and tool_result");
    ChatMessage result{.role = "tool"};
    LS_ASSIGN(result.tool_call_id, block.text("tool_use_id"));
    if (const Json* content = block.fields.find("content")) {
      LS_ASSIGN(result.content, read_text(*content, block.path + ".content"));
    }
    bool is_error = false;
    LS_TRY(block.fields.read("is_error", is_error));
    if (is_error) result.others = std::make_shared<const Json>(Json{{"is_error", true}});
    conversation_.messages.push_back(std::move(result));
    return {};
  }

  Status read_assistant_block(const Typed& block) {
    ChatMessage& turn = turn_of("assistant");
    if (block.type == "thinking") {
      LS_ASSIGN(const std::string thinking, block.text("thinking"));
      add_text(turn.reasoning, thinking);
    } else if (block.type == "tool_use") {
      PastToolCall& call = turn.tool_calls.emplace_back();
      LS_ASSIGN(call.id, block.text("id"));
      LS_ASSIGN(call.name, block.text("name"));
      LS_ASSIGN(const Json* input, block.object("input"));
      call.arguments = SharedJson(body_, input);
    } else if (block.type != "redacted_thinking") {  // which only Anthropic can read
      return block.unsupported("text, thinking and tool_use");
    }
    return {};
  }

  // A last turn of the assistant is the beginning of the answer.
  Status continue_last_turn() {
    const ChatMessage& last = conversation_.messages.back();
    if (last.role != "assistant") return {};
    if (!last.tool_calls.empty()) {
      return invalid("the last message has a tool_use block, so its tool_result must follow");
    }
    if (last.content.empty()) {
      conversation_.messages.pop_back();
    } else {
      conversation_.continue_final_message = true;
      conversation_.add_generation_prompt = false;
    }
    return {};
  }

  Status read_tools() {
    const Json* tools = fields_.find("tools");
    if (!tools) return {};
    if (!tools->is_array()) return fields_.mismatch("tools", "an array");
    for (size_t i = 0; i < tools->size(); ++i) {
      LS_ASSIGN(const Typed tool, read_typed((*tools)[i], fmt::format("tools[{}]", i), "custom"));
      if (tool.type != "custom") return tool.unsupported("tools with an input_schema");
      ToolOffer& offer = conversation_.tools.emplace_back();
      LS_ASSIGN(offer.name, tool.text("name"));
      LS_TRY(tool.fields.read("description", offer.description));
      LS_ASSIGN(const Json* schema, tool.object("input_schema"));
      offer.parameters = SharedJson(body_, schema);
    }
    return {};
  }

  Status read_tool_choice() {
    const Json* value = fields_.find("tool_choice");
    if (!value) return {};
    LS_ASSIGN(const Typed choice, read_typed(*value, "tool_choice"));
    ToolUse& use = conversation_.tool_use;
    if (choice.type == "tool") {
      use.mode = ToolUse::Mode::kNamed;
      LS_ASSIGN(use.name, choice.text("name"));
    } else if (choice.type == "any") {
      use.mode = ToolUse::Mode::kRequired;
    } else if (choice.type == "none") {
      use.mode = ToolUse::Mode::kNone;
    } else if (choice.type != "auto") {
      return choice.unsupported("auto, any, tool and none");
    }
    bool at_most_one = false;
    LS_TRY(choice.fields.read("disable_parallel_tool_use", at_most_one));
    use.parallel = !at_most_one;
    return {};
  }

  // Off unless it is asked for, since clients that do not ask take the first block for the text.
  Status read_thinking() {
    conversation_.enable_thinking = false;
    if (const Json* value = fields_.find("thinking")) {
      LS_ASSIGN(const Typed thinking, read_typed(*value, "thinking"));
      const bool enabled = thinking.type == "enabled" || thinking.type == "adaptive";
      if (!enabled && thinking.type != "disabled") {
        return thinking.unsupported("enabled, adaptive and disabled");
      }
      conversation_.enable_thinking = enabled;
    }
    if (const Json* config = fields_.find("output_config")) {
      if (!config->is_object()) return fields_.mismatch("output_config", "an object");
      LS_TRY(Fields(*config, "output_config.").read("effort", conversation_.reasoning_effort));
    }
    if (const Json* variables = fields_.find("chat_template_kwargs")) {
      if (!variables->is_object()) return fields_.mismatch("chat_template_kwargs", "an object");
      conversation_.variables = SharedJson(body_, variables);
    }
    return {};
  }

  const SharedJson body_;
  const Fields fields_;
  Conversation conversation_;
};

// output_format is the beta's name.
Status read_format(const Fields& fields, OutputFormat& format) {
  const Json* config = fields.find("output_config");
  const Json* settled = config ? Fields(*config).find("format") : nullptr;
  const Json* value = settled ? settled : fields.find("output_format");
  if (!value) return {};
  LS_ASSIGN(const Typed typed,
            read_typed(*value, settled ? "output_config.format" : "output_format"));
  if (typed.type != "json_schema") return typed.unsupported("json_schema");
  LS_ASSIGN(const Json* schema, typed.object("schema"));
  format = {OutputFormat::Kind::kJsonSchema, schema->dump()};
  return {};
}

Status read_options(const Json& body, GenerationOptions& options) {
  const Fields fields(body);
  LS_TRY(read_generation_options(body, options));
  if (options.n != 1) return invalid("n is not supported by /v1/messages; leave it out");
  if (options.max_tokens.value_or(0) < 1) return fields.mismatch("max_tokens", "at least 1");
  options.lower_max_tokens = true;  // Anthropic's clients ask for more than a context may hold
  LS_TRY(fields.read("stop_sequences", options.stop));
  options.stream = false;
  LS_TRY(fields.read("stream", options.stream));
  return read_format(fields, options.format);
}

Result<GenerationRequest> read_request(std::string_view text, bool with_options) {
  LS_ASSIGN(const SharedJson body, JsonInput().parse_object(text, "the request body"));
  const Fields fields(*body);
  for (const char* name : {"container", "mcp_servers"}) {
    const Json* value = fields.find(name);
    if (value && !value->empty()) return invalid("{} is not supported by this server", name);
  }
  GenerationRequest request;
  LS_TRY(fields.read("model", request.model));
  LS_ASSIGN(Conversation conversation, ConversationReader(body).read());
  request.prompts.emplace_back(std::move(conversation));
  if (with_options) LS_TRY(read_options(*body, request.options));
  return request;
}

}  // namespace

Result<GenerationRequest> read_messages_request(std::string_view body) {
  return read_request(body, true);
}

Result<GenerationRequest> read_count_request(std::string_view body) {
  return read_request(body, false);
}

}  // namespace lockstep
