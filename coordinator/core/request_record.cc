#include "coordinator/core/request_record.h"

#include <algorithm>

namespace lockstep {

bool RequestRecord::suits(const Replica& replica) const {
  if (!cached_tokens_) return true;
  const int64_t length = std::ssize(request_.prompt) + request_.max_tokens;
  return replica.family == family_ &&
         replica.info->max_model_len >= std::min<int64_t>(length, max_model_len_);
}

Request RequestRecord::start_on(const Replica& replica) {
  family_ = replica.family;
  max_model_len_ = replica.info->max_model_len;
  // Every prompt score precedes the first output token, so scoring again would only cost time.
  if (!request_.output.empty()) request_.score_prompt = false;
  repeated_scores_ = request_.score_prompt ? prompt_scores_ : 0;
  return request_;
}

void RequestRecord::absorb(RequestUpdate& update) {
  const size_t repeated = std::min(repeated_scores_, update.prompt.size());
  update.prompt.erase(update.prompt.begin(), update.prompt.begin() + repeated);
  repeated_scores_ -= repeated;
  prompt_scores_ += update.prompt.size();
  for (const ScoredToken& token : update.output) request_.output.push_back(token.id);
  if (!cached_tokens_) cached_tokens_ = update.cached_tokens;
  update.cached_tokens = *cached_tokens_;
}

}  // namespace lockstep
