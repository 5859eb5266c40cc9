#include "worker/schedule/request_check.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string_view>
#include <unordered_set>

#include "worker/schedule/rule_limits.h"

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
  if (!(sampling.min_p >= 0 && sampling.min_p <= 1)) {
    return invalid("min_p must be from 0 to 1; got {}", sampling.min_p);
  }
  return {};
}

Status check_biases(std::span<const TokenBias> biases, int vocab_size) {
  if (std::ssize(biases) > kMaxBiases) {
    return invalid("logit_bias has {} tokens; the limit is {}", biases.size(), kMaxBiases);
  }
  for (TokenId previous = -1; const auto& [id, bias] : biases) {
    if (id < 0 || id >= vocab_size) {
      return invalid("logit_bias must name token ids from 0 to {}; got {}", vocab_size - 1, id);
    }
    if (id <= previous) {
      return invalid("the ids of logit_bias must ascend; {} follows {}", id, previous);
    }
    if (!std::isfinite(bias)) {
      return invalid("the bias of token {} must be a finite number; got {}", id, bias);
    }
    previous = id;
  }
  return {};
}

Status check_rules(const Request& request, int vocab_size) {
  const LogitRules& rules = request.rules;
  if (!std::isfinite(rules.repetition_penalty) || rules.repetition_penalty <= 0) {
    return invalid("repetition_penalty must be a finite number above 0; got {}",
                   rules.repetition_penalty);
  }
  if (!std::isfinite(rules.frequency_penalty)) {
    return invalid("frequency_penalty must be a finite number; got {}", rules.frequency_penalty);
  }
  if (!std::isfinite(rules.presence_penalty)) {
    return invalid("presence_penalty must be a finite number; got {}", rules.presence_penalty);
  }
  if (rules.min_tokens < 0) {
    return invalid("min_tokens must be 0 or more; got {}", rules.min_tokens);
  }
  if (rules.min_tokens > 0 && std::ssize(request.stop_ids) > kMaxHeldStops) {
    return invalid("min_tokens works with at most {} stop ids; got {}", kMaxHeldStops,
                   request.stop_ids.size());
  }
  return check_biases(rules.biases, vocab_size);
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
  LS_TRY(check_rules(request, vocab_size));
  LS_TRY(check_logprobs(request));
  return check_unfinished(request, max_model_len);
}

}  // namespace lockstep
