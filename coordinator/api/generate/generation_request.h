#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/sampling.h"

// What a client asked for, whatever its protocol. Nothing here has been checked yet, so numbers
// are as wide as any protocol's.

namespace lockstep {

using SharedJson = std::shared_ptr<const nlohmann::ordered_json>;

// A call that the assistant made earlier in a conversation.
struct PastToolCall {
  std::string id;
  std::string name;
  SharedJson arguments;  // an object; null stands for an empty one
};

struct ChatMessage {
  std::string role;  // a call's result has the role "tool"
  std::string content;
  std::string reasoning;  // the template sees it as `reasoning` and as `reasoning_content`
  std::vector<PastToolCall> tool_calls;
  std::string tool_call_id;  // of the call that a result answers
  SharedJson others;         // optional: an object of further fields for the template, as "name"
};

// A function that the model may call.
struct ToolOffer {
  std::string name;
  std::string description;
  SharedJson parameters;  // optional: the JSON schema of its arguments
  // Optional, and in place of the above: the whole tool in OpenAI's shape, which the template then
  // sees as the client wrote it.
  SharedJson verbatim;
};

struct ToolUse {
  enum class Mode { kAuto, kNone, kRequired, kNamed };

  Mode mode = Mode::kAuto;
  std::string name;      // with kNamed
  bool parallel = true;  // false: at most one call
};

struct Conversation {
  std::vector<ChatMessage> messages;
  std::vector<ToolOffer> tools;
  ToolUse tool_use;
  SharedJson variables;  // optional: chat_template_kwargs
  // Template variables of these names, and `thinking` for the second. Those in `variables` win.
  std::optional<std::string> reasoning_effort;
  std::optional<bool> enable_thinking;
  bool add_generation_prompt = true;
  bool continue_final_message = false;
};

using PromptSource = std::variant<std::string, std::vector<TokenId>, Conversation>;

// What the answer, after any reasoning, must look like.
struct OutputFormat {
  enum class Kind { kText, kJsonObject, kJsonSchema, kRegex, kChoice, kGrammar };

  Kind kind = Kind::kText;
  std::string source;                // a schema's JSON text, a regular expression, or GBNF
  std::vector<std::string> choices;  // with kChoice
};

struct LogitBias {
  int64_t id = 0;
  double bias = 0;
};

struct GenerationOptions {
  std::optional<int64_t> max_tokens;
  bool lower_max_tokens = false;  // to what fits the context; otherwise more is refused
  int default_max_tokens = std::numeric_limits<int>::max();  // lowered to what fits
  int64_t min_tokens = 0;
  // Where one of these five is unset, the model's SamplingDefaults decide.
  std::optional<double> temperature;
  std::optional<int64_t> top_k;  // 0 and -1 keep all
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  double frequency_penalty = 0;
  double presence_penalty = 0;
  std::vector<LogitBias> logit_bias;  // in any order
  std::optional<uint64_t> seed;
  int64_t n = 1;
  std::vector<std::string> stop;
  std::vector<TokenId> stop_token_ids;
  bool include_stop = false;  // the text ends with the stop string or token
  bool ignore_eos = false;
  std::optional<int64_t> logprobs;
  bool echo = false;
  std::optional<bool> add_special_tokens;  // unset: to a text, and not to a conversation
  bool skip_special_tokens = true;
  OutputFormat format;
  std::string cache_salt;
  bool stream = true;  // false: report nothing until every choice has ended
};

struct GenerationRequest {
  std::string model;  // empty: whichever is served
  std::vector<PromptSource> prompts;
  GenerationOptions options;
};

}  // namespace lockstep
