#include "worker/schedule/request_check.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string_view>
#include <unordered_set>

namespace lockstep {
namespace {

Status check_lengths(const Request& request, size_t max_model_len) {
  const size_t prompt = request.prompt.size();
  if (prompt == 0) return invalid("the prompt is empty; it needs at least one token");
  if (request.max_tokens < 0) {
    return invalid("max_tokens must be 0 or more; got {}", request.max_tokens);
  }
  if (prompt > max_model_len) {
    return invalid("the prompt has {} tokens; the limit is {}", prompt, max_model_len);
  }
  if (prompt == max_model_len && request.max_tokens > 0) {
    return invalid("the prompt has {} tokens, which leaves no room for output; the limit is {}",
                   prompt, max_model_len);
  }
  return {};
}

Status check_ids(std::string_view name, std::span<const TokenId> ids, int vocab_size) {
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0 || ids[i] >= vocab_size) {
      return invalid("{}[{}] must be a token id from 0 to {}; got {}", name, i, vocab_size - 1,
                     ids[i]);
    }
  }
  return {};
}

Status check_sampling(const Sampling& sampling) {
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0) {
    return invalid("temperature must be a finite number, 0 or more; got {}", sampling.temperature);
  }
  if (!(sampling.top_p > 0 && sampling.top_p <= 1)) {
    return invalid("top_p must be above 0 and at most 1; got {}", sampling.top_p);
  }
  if (sampling.top_k < 0) return invalid("top_k must be 0 or more; got {}", sampling.top_k);
  return {};
}

Status check_logprobs(const Request& request) {
  if (request.logprobs && (*request.logprobs < 0 || *request.logprobs > kMaxLogprobs)) {
    return invalid("logprobs must be from 0 to {}; got {}", kMaxLogprobs, *request.logprobs);
  }
  if (request.score_prompt && !request.logprobs) {
    return invalid("score_prompt needs logprobs, which is not set");
  }
  return {};
}

Status check_unfinished(const Request& request, size_t max_model_len) {
  if (request.output.empty()) return {};
  const size_t room = std::min<size_t>(request.max_tokens, max_model_len - request.prompt.size());
  if (request.output.size() >= room) {
    return invalid("the output is already complete: it has {} tokens; the limit is {}",
                   request.output.size(), room);
  }
  const std::unordered_set<TokenId> stop_ids(request.stop_ids.begin(), request.stop_ids.end());
  for (size_t i = 0; i < request.output.size(); ++i) {
    if (stop_ids.contains(request.output[i])) {
      return invalid("the output is already complete: output[{}] is the stop id {}", i,
                     request.output[i]);
    }
  }
  return {};
}

}  // namespace

Status check_request(const Request& request, int vocab_size, int max_model_len) {
  LS_TRY(check_lengths(request, max_model_len));
  LS_TRY(check_ids("prompt", request.prompt, vocab_size));
  LS_TRY(check_ids("output", request.output, vocab_size));
  LS_TRY(check_ids("stop_ids", request.stop_ids, vocab_size));
  LS_TRY(check_sampling(request.sampling));
  LS_TRY(check_logprobs(request));
  return check_unfinished(request, max_model_len);
}

}  // namespace lockstep
