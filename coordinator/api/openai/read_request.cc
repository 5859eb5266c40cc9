#include "coordinator/api/openai/read_request.h"

#include <algorithm>
#include <vector>

#include "coordinator/api/generate/fields.h"
#include "coordinator/api/generate/json_input.h"
#include "coordinator/api/generate/limits.h"
#include "coordinator/api/generate/read_options.h"
#include "coordinator/api/openai/read_conversation.h"

namespace lockstep {
namespace {

using Json = Fields::Json;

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
  if (const Json* tools = fields.find("tools"); tools && !tools->empty()) {
    return invalid("tools are supported only by /v1/chat/completions");
  }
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
  LS_ASSIGN(Conversation conversation, read_conversation(body, input));
  request.prompts.emplace_back(std::move(conversation));
  return {};
}

}  // namespace

Result<OpenAiRequest> read_openai_request(Endpoint endpoint, std::string_view body) {
  JsonInput input;
  LS_ASSIGN(const SharedJson json, input.parse_object(body, "the request body"));
  const Fields fields(*json);
  OpenAiRequest request{.format = {.endpoint = endpoint}};
  LS_TRY(fields.read("model", request.generation.model));
  GenerationOptions& options = request.generation.options;
  LS_TRY(read_generation_options(*json, options));
  LS_TRY(fields.read("echo", options.echo));
  options.stream = false;
  LS_TRY(fields.read("stream", options.stream));
  LS_TRY(read_format(fields, request.format));
  LS_TRY(endpoint == Endpoint::kChat ? read_chat(json, input, request.generation)
                                     : read_completion(fields, request.generation));
  return request;
}

Result<TokenizeQuery> read_tokenize_query(std::string_view body) {
  JsonInput input;
  LS_ASSIGN(const SharedJson json, input.parse_object(body, "the request body"));
  const Fields fields(*json);
  GenerationOptions options;  // so that a field is refused here if a completion would refuse it
  LS_TRY(read_generation_options(*json, options));
  TokenizeQuery query{.add_special = options.add_special_tokens};
  LS_TRY(fields.read("model", query.model));
  LS_TRY(fields.read("return_token_strs", query.names));
  if ((fields.find("prompt") != nullptr) == (fields.find("messages") != nullptr)) {
    return invalid("one of prompt and messages is required, and not both");
  }
  if (fields.find("messages")) {
    LS_ASSIGN(query.prompt, read_conversation(json, input));
  } else {
    LS_TRY(fields.read("prompt", query.prompt.emplace<std::string>()));
  }
  return query;
}

Result<DetokenizeQuery> read_detokenize_query(std::string_view body) {
  LS_ASSIGN(const SharedJson json, JsonInput().parse_object(body, "the request body"));
  const Fields fields(*json);
  DetokenizeQuery query;
  LS_TRY(fields.read("model", query.model));
  if (!fields.find("tokens")) return fields.mismatch("tokens", "an array of token ids");
  LS_TRY(fields.read("tokens", query.ids));
  return query;
}

}  // namespace lockstep
