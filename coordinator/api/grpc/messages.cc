#include "coordinator/api/grpc/messages.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "coordinator/api/generate/json_input.h"
#include "coordinator/api/generate/limits.h"

namespace lockstep {
namespace {

OutputFormat read_format(const v1::ResponseFormat& message) {
  using Kind = OutputFormat::Kind;
  const auto& choices = message.choice().texts();
  switch (message.format_case()) {
    case v1::ResponseFormat::kJsonObject:
      return {.kind = message.json_object() ? Kind::kJsonObject : Kind::kText};
    case v1::ResponseFormat::kJsonSchema:
      return {.kind = Kind::kJsonSchema, .source = message.json_schema()};
    case v1::ResponseFormat::kRegex:
      return {.kind = Kind::kRegex, .source = message.regex()};
    case v1::ResponseFormat::kChoice:
      return {.kind = Kind::kChoice, .choices = {choices.begin(), choices.end()}};
    case v1::ResponseFormat::kGrammar:
      return {.kind = Kind::kGrammar, .source = message.grammar()};
    case v1::ResponseFormat::FORMAT_NOT_SET:
      break;
  }
  return {};
}

void read_sampling(const v1::GenerationOptions& message, GenerationOptions& options) {
  if (message.has_temperature()) options.temperature = message.temperature();
  if (message.has_top_k()) options.top_k = message.top_k();
  if (message.has_top_p()) options.top_p = message.top_p();
  if (message.has_min_p()) options.min_p = message.min_p();
  if (message.has_repetition_penalty()) options.repetition_penalty = message.repetition_penalty();
  if (message.has_seed()) options.seed = message.seed();
  options.frequency_penalty = message.frequency_penalty();
  options.presence_penalty = message.presence_penalty();
  for (const auto& [id, bias] : message.logit_bias()) options.logit_bias.push_back({id, bias});
}

GenerationOptions read_options(const v1::GenerationOptions& message) {
  GenerationOptions options;
  read_sampling(message, options);
  if (message.has_max_tokens()) options.max_tokens = message.max_tokens();
  if (message.has_n()) options.n = message.n();
  if (message.has_logprobs()) options.logprobs = message.logprobs();
  if (message.has_add_special_tokens()) options.add_special_tokens = message.add_special_tokens();
  options.skip_special_tokens = !message.has_skip_special_tokens() || message.skip_special_tokens();
  options.min_tokens = message.min_tokens();
  options.stop.assign(message.stop().begin(), message.stop().end());
  options.stop_token_ids.assign(message.stop_token_ids().begin(), message.stop_token_ids().end());
  options.include_stop = message.include_stop_str_in_output();
  options.ignore_eos = message.ignore_eos();
  options.cache_salt = message.cache_salt();
  options.format = read_format(message.response_format());
  return options;
}

// Of a GenerateRequest or a Prompt.
template <class Message>
Result<PromptSource> read_prompt(const Message& message) {
  if (message.prompt_case() == Message::kText) return PromptSource(message.text());
  if (!message.has_token_ids()) return invalid("a prompt is required: set text or token_ids");
  const auto& ids = message.token_ids().ids();
  return PromptSource(std::vector<TokenId>(ids.begin(), ids.end()));
}

// Null for an empty text.
Result<SharedJson> read_json(const std::string& text, std::string_view field, JsonInput& input) {
  return text.empty() ? SharedJson() : input.parse_object(text, field);
}

Result<ChatMessage> read_turn(const v1::ChatTurn& turn, JsonInput& input) {
  ChatMessage message{.role = turn.role(),
                      .content = turn.content(),
                      .reasoning = turn.reasoning(),
                      .tool_call_id = turn.tool_call_id()};
  for (const v1::ToolCall& call : turn.tool_calls()) {
    LS_ASSIGN(auto arguments,
              read_json(call.arguments_json(), "messages.tool_calls.arguments_json", input));
    message.tool_calls.push_back({call.id(), call.name(), std::move(arguments)});
  }
  if (!turn.name().empty()) {
    auto others = std::make_shared<nlohmann::ordered_json>();
    (*others)["name"] = turn.name();
    message.others = std::move(others);
  }
  return message;
}

Status read_tools(const v1::ChatRequest& message, JsonInput& input, Conversation& conversation) {
  for (const v1::Tool& tool : message.tools()) {
    LS_ASSIGN(auto parameters, read_json(tool.parameters_json(), "tools.parameters_json", input));
    conversation.tools.push_back({tool.name(), tool.description(), std::move(parameters)});
  }
  const v1::ToolChoice& choice = message.tool_choice();
  ToolUse& use = conversation.tool_use;
  use.parallel = !message.has_parallel_tool_calls() || message.parallel_tool_calls();
  use.name = choice.name();
  if (choice.choice_case() == v1::ToolChoice::kName) use.mode = ToolUse::Mode::kNamed;
  if (choice.mode() == v1::ToolChoice::MODE_NONE) use.mode = ToolUse::Mode::kNone;
  if (choice.mode() == v1::ToolChoice::MODE_REQUIRED) use.mode = ToolUse::Mode::kRequired;
  if (!v1::ToolChoice::Mode_IsValid(choice.mode())) {
    return invalid("tool_choice.mode {} is not known", static_cast<int>(choice.mode()));
  }
  return {};
}

}  // namespace

Result<GenerationRequest> read_message(const v1::GenerateRequest& message) {
  GenerationRequest request{.model = message.model(), .options = read_options(message.options())};
  request.options.echo = message.echo();
  if (message.prompts().empty()) {
    LS_ASSIGN(request.prompts.emplace_back(), read_prompt(message));
  } else if (message.prompt_case() != v1::GenerateRequest::PROMPT_NOT_SET) {
    return invalid("prompts takes the place of text and token_ids; set only one");
  } else if (message.prompts_size() > kMaxChoices) {
    return invalid("prompts lists {} prompts; the limit is {}", message.prompts_size(),
                   kMaxChoices);
  }
  for (const v1::Prompt& prompt : message.prompts()) {
    LS_ASSIGN(request.prompts.emplace_back(), read_prompt(prompt));
  }
  return request;
}

Result<GenerationRequest> read_message(const v1::ChatRequest& message) {
  JsonInput input;
  Conversation conversation;
  for (const v1::ChatTurn& turn : message.messages()) {
    LS_ASSIGN(conversation.messages.emplace_back(), read_turn(turn, input));
  }
  LS_TRY(read_tools(message, input, conversation));
  LS_ASSIGN(conversation.variables,
            read_json(message.chat_template_kwargs_json(), "chat_template_kwargs_json", input));
  if (message.has_reasoning_effort()) conversation.reasoning_effort = message.reasoning_effort();
  conversation.continue_final_message = message.continue_final_message();
  conversation.add_generation_prompt = message.has_add_generation_prompt()
                                           ? message.add_generation_prompt()
                                           : !message.continue_final_message();
  GenerationRequest request{.model = message.model(), .options = read_options(message.options())};
  request.prompts.emplace_back(std::move(conversation));
  return request;
}

Result<GenerationRequest> read_message(const v1::TokenizeRequest& message) {
  GenerationRequest request;
  if (!message.has_chat()) {
    request.prompts.emplace_back(message.text());
  } else if (message.text().empty()) {
    LS_ASSIGN(request, read_message(message.chat()));
  } else {
    return invalid("chat takes the place of text; set only one");
  }
  if (message.has_add_special_tokens()) {
    request.options.add_special_tokens = message.add_special_tokens();
  }
  return request;
}

}  // namespace lockstep
