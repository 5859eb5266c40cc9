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

struct ChatMessage {
  std::string role;
  std::string content;
  SharedJson others;  // optional: an object of further fields for the template, such as "name"
};

struct Conversation {
  std::vector<ChatMessage> messages;
  SharedJson variables;  // optional: chat_template_kwargs
  bool add_generation_prompt = true;
  bool continue_final_message = false;
};

using PromptSource = std::variant<std::string, std::vector<TokenId>, Conversation>;

struct GenerationOptions {
  std::optional<int64_t> max_tokens;
  int default_max_tokens = std::numeric_limits<int>::max();  // lowered to what fits
  double temperature = 1;
  int64_t top_k = 0;  // 0 and -1 keep all
  double top_p = 1;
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
  bool stream = true;  // false: report nothing until every choice has ended
};

struct GenerationRequest {
  std::string model;  // empty: whichever is served
  std::vector<PromptSource> prompts;
  GenerationOptions options;
};

}  // namespace lockstep
