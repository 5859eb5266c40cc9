#include "coordinator/core/request_record.h"

#include <algorithm>
#include <utility>

namespace lockstep {

RequestRecord::RequestRecord(Request request, Numerics numerics, int context)
    : request_(std::move(request)),
      exact_(numerics == Numerics::kExact),
      needs_{.context = length_within(context)} {}

std::vector<TokenId> RequestRecord::tokens() const {
  std::vector<TokenId> all;
  all.reserve(request_.prompt.size() + request_.output.size());
  all.insert(all.end(), request_.prompt.begin(), request_.prompt.end());
  all.insert(all.end(), request_.output.begin(), request_.output.end());
  return all;
}

Request RequestRecord::start_on(const std::string& family, int context) {
  next_needs_ = Needs{.context = length_within(context)};
  if (exact_) next_needs_->family = family;
  // Every prompt score precedes the first output token, so scoring again would only cost time.
  if (!request_.output.empty()) request_.score_prompt = false;
  repeated_scores_ = request_.score_prompt ? prompt_scores_ : 0;
  return request_;
}

void RequestRecord::absorb(RequestUpdate& update) {
  if (next_needs_) needs_ = *std::exchange(next_needs_, std::nullopt);
  const size_t repeated = std::min(repeated_scores_, update.prompt.size());
  update.prompt.erase(update.prompt.begin(), update.prompt.begin() + repeated);
  repeated_scores_ -= repeated;
  prompt_scores_ += update.prompt.size();
  for (const ScoredToken& token : update.output) request_.output.push_back(token.id);
  if (!cached_tokens_) cached_tokens_ = update.cached_tokens;
  update.cached_tokens = *cached_tokens_;
}

int RequestRecord::length_within(int context) const {
  const int64_t length = std::ssize(request_.prompt) + request_.max_tokens;
  return static_cast<int>(std::min<int64_t>(length, context));
}

}  // namespace lockstep
