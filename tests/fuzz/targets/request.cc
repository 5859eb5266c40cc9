// The input is a byte for the route, and a body.

#include <algorithm>

#include "coordinator/api/anthropic/read_messages.h"
#include "coordinator/api/generate/generation_plan.h"
#include "coordinator/api/generate/limits.h"
#include "coordinator/api/openai/read_request.h"
#include "tests/fuzz/targets/input.h"
#include "tests/fuzz/targets/target.h"
#include "tests/fuzz/targets/vocabulary.h"
#include "worker/schedule/request_check.h"

namespace lockstep::fuzz {
namespace {

enum Route : char { kCompletions, kChat, kMessages, kCount, kTokenize, kDetokenize, kRoutes };

constexpr int kVocabulary = 300;
constexpr int kContext = 1024;

// The only special token that this writes is its first.
constexpr char kChatTemplate[] =
    "<s>{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}{% for m in messages %}"
    "[{{ m.role }}]{{ m.reasoning_content }}{{ m.content }}{% for call in m.tool_calls or [] %}"
    "<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{{ '<think>' if enable_thinking }}{% endif %}";

Serving load() {
  const auto& folder = folder_with({{"tokenizer.json", byte_level_tokenizer(true)}});
  const ModelSpec spec{.vocab_size = kVocabulary, .eos_ids = {1}};
  const ModelSettings settings{.tool_call_parser = "hermes", .reasoning_parser = "qwen3"};
  return {std::make_shared<const ServedModel>(
              must(ServedModel::load(spec, folder, kChatTemplate, settings))),
          kContext};
}

const Serving& serving() {
  static const Serving loaded = load();
  return loaded;
}

// What the coordinator accepts, no worker refuses.
void check_plan(const GenerationPlan& plan) {
  LS_CHECK(plan.choices() >= 1 && plan.choices() <= kMaxChoices);
  for (const int choice : {0, plan.choices() - 1}) {
    const Request request = plan.request_for(choice);
    must(check_request(request, kVocabulary, kContext).map([] { return true; }));
    LS_CHECK(std::ssize(request.prompt) + request.max_tokens <= kContext);
  }
  for (const Prompt& prompt : plan.prompts) {
    LS_CHECK(is_utf8(prompt.text) && std::ranges::is_sorted(prompt.offsets));
    LS_CHECK(prompt.offsets.size() == (plan.options.echo ? prompt.ids.size() : 0));
  }
}

bool plan(Result<GenerationRequest> request) {
  if (refused(request)) return false;
  const bool chat =
      !request->prompts.empty() && std::holds_alternative<Conversation>(request->prompts[0]);
  const Result<GenerationPlan> planned = plan_generation(std::move(*request), serving(), 1);
  if (refused(planned)) return false;
  check_plan(*planned);
  if (chat) {
    const std::vector<TokenId>& ids = planned->prompts[0].ids;
    LS_CHECK(std::none_of(ids.begin() + 1, ids.end(),
                          [](TokenId id) { return serving().model->tokenizer()->is_special(id); }));
  }
  return true;
}

bool run(std::string_view body) {
  const int route = take_byte(body) % kRoutes;
  const ServedModel& model = *serving().model;
  if (route == kMessages) return plan(read_messages_request(body));
  if (route == kCount) return plan(read_count_request(body));
  if (route == kTokenize) {
    const auto query = read_tokenize_query(body);
    return !refused(query) && !refused(model.tokenize(query->prompt, query->add_special));
  }
  if (route == kDetokenize) {
    const auto query = read_detokenize_query(body);
    if (refused(query)) return false;
    const Result<std::string> text = model.detokenize(query->ids);
    if (text) LS_CHECK(is_utf8(*text));
    return !refused(text);
  }
  auto request =
      read_openai_request(route == kChat ? Endpoint::kChat : Endpoint::kCompletions, body);
  return !refused(request) && plan(std::move(request->generation));
}

std::vector<std::string> seeds() {
  const auto seed = [](Route route, const char* body) { return char{route} + std::string(body); };
  return {
      seed(kCompletions,
           R"({"model":"m","prompt":["é<s>ab"," b"],"echo":true,"logprobs":2,"n":2,"seed":7,)"
           R"("max_tokens":9,"min_tokens":2,"temperature":0.5,"top_p":0.9,"top_k":4,"min_p":0.1,)"
           R"("stop":["x"],"stop_token_ids":[5],"logit_bias":{"7":-3,"2":1.5}})"),
      seed(kCompletions,
           R"({"prompt":[[1,200],[3]],"echo":true,"repetition_penalty":1.1,"presence_penalty":1,)"
           R"("stream":true,"stream_options":{"include_usage":true},"cache_salt":"t"})"),
      seed(kChat,
           R"({"messages":[{"role":"user","content":[{"type":"text","text":"a</s>"}],"name":"n"},)"
           R"({"role":"assistant","content":null,"reasoning":"r","tool_calls":[{"id":"c",)"
           R"("type":"function","function":{"name":"f","arguments":"{\"a\":\"<s>\"}"}}]},)"
           R"({"role":"tool","tool_call_id":"c","content":"1"}],"tools":[{"type":"function",)"
           R"("function":{"name":"f","parameters":{"properties":{"a":{"type":"string"}}}}}],)"
           R"("tool_choice":"required","chat_template_kwargs":{"enable_thinking":true}})"),
      seed(kChat, R"({"messages":[{"role":"user","content":"a"}],"logprobs":true,"top_logprobs":1,)"
                  R"("max_completion_tokens":5,"response_format":{"type":"json_schema",)"
                  R"("json_schema":{"name":"s","schema":{"enum":[1,"b"]}}}})"),
      seed(
          kMessages,
          R"({"model":"m","max_tokens":9,"system":[{"type":"text","text":"s"}],"messages":[)"
          R"({"role":"user","content":"a"},{"role":"assistant","content":[{"type":"thinking",)"
          R"("thinking":"t"},{"type":"tool_use","id":"c","name":"f","input":{"a":1}}]},)"
          R"({"role":"user","content":[{"type":"tool_result","tool_use_id":"c","content":"</s>"}]}],)"
          R"("tools":[{"name":"f","input_schema":{"type":"object"}}],"tool_choice":{"type":"auto"},)"
          R"("stop_sequences":["x"],"thinking":{"type":"enabled","budget_tokens":4}})"),
      seed(kCount, R"({"model":"m","messages":[{"role":"user","content":"a"},)"
                   R"({"role":"assistant","content":"b <"}]})"),
      seed(kTokenize, R"({"prompt":"ab","add_special_tokens":false,"return_token_strs":true})"),
      seed(kDetokenize, R"({"tokens":[0,2,200,299]})"),
  };
}

}  // namespace

const Target kRequest{
    "request", run, seeds,
    "prompt messages role content system developer user assistant tool text tools tool_choice auto "
    "none any required function name arguments parallel_tool_calls disable_parallel_tool_use n "
    "seed echo logprobs top_logprobs max_tokens min_tokens temperature top_k top_p min_p stop "
    "frequency_penalty logit_bias ignore_eos best_of suffix skip_special_tokens add_special_tokens "
    "add_generation_prompt continue_final_message reasoning_content reasoning_effort "
    "response_format json_object structured_outputs guided_json guided_regex guided_choice "
    "guided_grammar output_config format schema is_error redacted_thinking <s> </s> <think>"};

}  // namespace lockstep::fuzz
