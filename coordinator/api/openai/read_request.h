#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "coordinator/api/generate/generation_request.h"

namespace lockstep {

enum class Endpoint { kCompletions, kChat };

// What a request says about its reply's shape, as opposed to its content.
struct ReplyFormat {
  Endpoint endpoint = Endpoint::kCompletions;
  bool include_usage = false;     // in a stream's last chunk
  bool continuous_usage = false;  // in every chunk
  bool token_ids = false;         // return_token_ids
  bool tokens_as_ids = false;     // return_tokens_as_token_ids
};

struct OpenAiRequest {
  GenerationRequest generation;
  ReplyFormat format;
};

// Checks the fields' types. Their values are checked when the generation is planned.
Result<OpenAiRequest> read_openai_request(Endpoint endpoint, std::string_view body);

struct TokenizeQuery {
  std::string model;
  PromptSource prompt;
  std::optional<bool> add_special;
  bool names = false;  // return_token_strs
};

struct DetokenizeQuery {
  std::string model;
  std::vector<TokenId> ids;
};

Result<TokenizeQuery> read_tokenize_query(std::string_view body);
Result<DetokenizeQuery> read_detokenize_query(std::string_view body);

}  // namespace lockstep
