#include "coordinator/api/openai/read_request.h"

#include <algorithm>
#include <vector>

#include "coordinator/api/generate/characters.h"
#include "coordinator/api/generate/fields.h"
#include "coordinator/api/generate/json_input.h"
#include "coordinator/api/generate/limits.h"

namespace lockstep {
namespace {

using Json = Fields::Json;

// Fields of OpenAI, vLLM, SGLang and llama.cpp that change an answer and that we do not implement,
// each with the values at which it changes nothing.
constexpr std::string_view kUnsupportedFields = R"({
  "frequency_penalty": [0], "presence_penalty": [0], "repetition_penalty": [1],
  "repeat_penalty": [1], "length_penalty": [1], "min_p": [0], "typical_p": [1], "top_a": [0],
  "mirostat": [0], "min_tokens": [0], "use_beam_search": [false], "logit_bias": [{}, []],
  "bad_words": [[]], "allowed_token_ids": [], "logits_processors": [[]], "stop_regex": [[]],
  "tools": [[]], "tool_choice": ["none", "auto"], "functions": [[]],
  "function_call": ["none", "auto"], "web_search_options": [], "documents": [[]],
  "response_format": [{"type": "text"}, {}], "structured_outputs": [{}], "guided_json": [],
  "guided_regex": [], "guided_choice": [], "guided_grammar": [], "json_schema": [], "regex": [],
  "ebnf": [], "grammar": [""], "suffix": [""], "modalities": [["text"]], "audio": [],
  "reasoning_effort": [], "chat_template": [], "truncate_prompt_tokens": [], "prompt_embeds": [],
  "prompt_logprobs": [], "cache_salt": [], "lora_path": [], "structural_tag": [],
  "no_repeat_ngram_size": [0], "dry_multiplier": [0], "xtc_probability": [0], "tfs_z": [1],
  "dynatemp_range": [0], "top_n_sigma": [-1, 0], "n_predict": [-1], "no_stop_trim": [false]
})";

Failure unsupported(std::string_view field) {
  return invalid("{} is not supported by this server; leave it out", field);
}

Status refuse_unsupported(const Json& body) {
  static const SharedJson table = JsonInput().parse_object(kUnsupportedFields, "the table").value();
  for (auto field = body.begin(); field != body.end(); ++field) {
    const auto neutral = table->find(field.key());
    if (neutral == table->end() || field->is_null()) continue;
    if (std::find(neutral->begin(), neutral->end(), *field) == neutral->end()) {
      return unsupported(field.key());
    }
  }
  return {};
}

Status read_options(const Fields& fields, GenerationOptions& options) {
  LS_TRY(fields.read("max_tokens", options.max_tokens));
  LS_TRY(fields.read("max_completion_tokens", options.max_tokens));
  LS_TRY(fields.read("temperature", options.temperature));
  LS_TRY(fields.read("top_k", options.top_k));
  LS_TRY(fields.read("top_p", options.top_p));
  LS_TRY(fields.read("seed", options.seed));
  LS_TRY(fields.read("n", options.n));
  LS_TRY(fields.read("stop", options.stop));
  LS_TRY(fields.read("stop_token_ids", options.stop_token_ids));
  LS_TRY(fields.read("include_stop_str_in_output", options.include_stop));
  LS_TRY(fields.read("ignore_eos", options.ignore_eos));
  LS_TRY(fields.read("echo", options.echo));
  LS_TRY(fields.read("add_special_tokens", options.add_special_tokens));
  LS_TRY(fields.read("skip_special_tokens", options.skip_special_tokens));
  options.stream = false;
  LS_TRY(fields.read("stream", options.stream));
  int64_t best_of = 1;
  LS_TRY(fields.read("best_of", best_of));
  if (best_of != 1 && best_of != options.n) return unsupported("best_of");
  return {};
}

Status read_format(const Fields& fields, ReplyFormat& format) {
  LS_TRY(fields.read("return_token_ids", format.token_ids));
  LS_TRY(fields.read("return_tokens_as_token_ids", format.tokens_as_ids));
  const Json* stream_options = fields.find("stream_options");
  if (!stream_options) return {};
  if (!stream_options->is_object()) return fields.mismatch("stream_options", "an object");
  const Fields inner(*stream_options, "stream_options.");
  LS_TRY(inner.read("include_usage", format.include_usage));
  return inner.read("continuous_usage_stats", format.continuous_usage);
}

bool add_prompt(const Json& value, std::vector<PromptSource>& prompts) {
  if (value.is_string()) {
    prompts.emplace_back(value.get_ref<const std::string&>());
    return true;
  }
  std::vector<TokenId> ids;
  if (Fields::convert(value, ids)) return false;
  prompts.emplace_back(std::move(ids));
  return true;
}

Status read_completion(const Fields& fields, GenerationRequest& request) {
  request.options.default_max_tokens = 16;
  LS_TRY(fields.read("logprobs", request.options.logprobs));
  const Json* prompt = fields.find("prompt");
  const bool batch = prompt && prompt->is_array() && !prompt->empty() && !(*prompt)[0].is_number();
  if (batch && prompt->size() > kMaxChoices) {
    return invalid("prompt lists {} prompts; the limit is {}", prompt->size(), kMaxChoices);
  }
  const auto add = [&](const Json& value) { return add_prompt(value, request.prompts); };
  if (!prompt || !(batch ? std::all_of(prompt->begin(), prompt->end(), add) : add(*prompt))) {
    return fields.mismatch("prompt", "a string, an array of token ids, or an array of those");
  }
  return {};
}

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

// Clients send a call's arguments as JSON text, and templates expect the object.
Status parse_arguments(Json& calls, const std::string& path, JsonInput& input) {
  if (!calls.is_array()) return invalid("{}tool_calls must be an array", path);
  for (Json& call : calls) {
    const auto function = call.find("function");
    if (function == call.end()) continue;
    const auto arguments = function->find("arguments");
    if (arguments == function->end() || !arguments->is_string()) continue;
    const std::string& text = arguments->get_ref<const std::string&>();
    LS_ASSIGN(const SharedJson parsed,
              input.parse_object(text.empty() ? std::string_view("{}") : text,
                                 path + "tool_calls[].function.arguments"));
    *arguments = *parsed;
  }
  return {};
}

Result<ChatMessage> read_message(const Json& value, size_t index, JsonInput& input) {
  if (!value.is_object()) return invalid("messages[{}] must be an object", index);
  const std::string path = fmt::format("messages[{}].", index);
  const Fields fields(value, path);
  ChatMessage message;
  LS_TRY(fields.read("role", message.role));
  if (message.role == "developer") message.role = "system";
  LS_ASSIGN(message.content, read_content(fields, path));

  Json others = Json::object();
  for (auto field = value.begin(); field != value.end(); ++field) {
    // Templates ask `'tool_calls' in message`, so a null or empty field must be absent.
    if (field.key() == "role" || field.key() == "content" || field->empty()) continue;
    Json& copy = others[field.key()] = *field;
    if (field.key() == "tool_calls") LS_TRY(parse_arguments(copy, path, input));
  }
  if (!others.empty()) message.others = std::make_shared<const Json>(std::move(others));
  return message;
}

Status read_chat_logprobs(const Fields& fields, GenerationOptions& options) {
  bool logprobs = false;
  int64_t top = 0;
  LS_TRY(fields.read("logprobs", logprobs));
  LS_TRY(fields.read("top_logprobs", top));
  if (top < 0 || top > kMaxLogprobs) {
    return invalid("top_logprobs must be 0 to {}; got {}", kMaxLogprobs, top);
  }
  if (top > 0 && !logprobs) return invalid("top_logprobs needs logprobs to be true");
  if (logprobs) options.logprobs = top;
  return {};
}

Status read_chat(const SharedJson& body, JsonInput& input, GenerationRequest& request) {
  const Fields fields(*body);
  if (request.options.echo) return invalid("echo is supported only by /v1/completions");
  LS_TRY(read_chat_logprobs(fields, request.options));

  Conversation conversation;
  const Json* messages = fields.find("messages");
  if (!messages || !messages->is_array()) return fields.mismatch("messages", "an array");
  for (const Json& value : *messages) {
    LS_ASSIGN(auto message, read_message(value, conversation.messages.size(), input));
    conversation.messages.push_back(std::move(message));
  }
  if (const Json* variables = fields.find("chat_template_kwargs")) {
    if (!variables->is_object()) return fields.mismatch("chat_template_kwargs", "an object");
    conversation.variables = SharedJson(body, variables);
  }
  LS_TRY(fields.read("continue_final_message", conversation.continue_final_message));
  conversation.add_generation_prompt = !conversation.continue_final_message;
  LS_TRY(fields.read("add_generation_prompt", conversation.add_generation_prompt));
  request.prompts.emplace_back(std::move(conversation));
  return {};
}

}  // namespace

Result<OpenAiRequest> read_openai_request(Endpoint endpoint, std::string_view body) {
  JsonInput input;
  LS_ASSIGN(const SharedJson json, input.parse_object(body, "the request body"));
  LS_TRY(refuse_unsupported(*json));
  const Fields fields(*json);
  OpenAiRequest request{.format = {.endpoint = endpoint}};
  LS_TRY(fields.read("model", request.generation.model));
  LS_TRY(read_options(fields, request.generation.options));
  LS_TRY(read_format(fields, request.format));
  LS_TRY(endpoint == Endpoint::kChat ? read_chat(json, input, request.generation)
                                     : read_completion(fields, request.generation));
  return request;
}

}  // namespace lockstep
