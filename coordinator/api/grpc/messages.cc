#include "coordinator/api/grpc/messages.h"

#include <algorithm>
#include <utility>

#include "coordinator/api/generate/characters.h"
#include "coordinator/api/generate/json_input.h"

namespace lockstep {
namespace {

// For each of a message's two spans. With 20 alternatives a token, a message stays under 3 MB.
constexpr size_t kSpanTokens = 2048;
constexpr size_t kSpanBytes = 512 << 10;

GenerationOptions read_options(const v1::GenerationOptions& message) {
  GenerationOptions options;
  if (message.has_max_tokens()) options.max_tokens = message.max_tokens();
  if (message.has_temperature()) options.temperature = message.temperature();
  if (message.has_top_k()) options.top_k = message.top_k();
  if (message.has_top_p()) options.top_p = message.top_p();
  if (message.has_seed()) options.seed = message.seed();
  if (message.has_n()) options.n = message.n();
  if (message.has_logprobs()) options.logprobs = message.logprobs();
  if (message.has_skip_special_tokens())
    options.skip_special_tokens = message.skip_special_tokens();
  options.stop.assign(message.stop().begin(), message.stop().end());
  options.stop_token_ids.assign(message.stop_token_ids().begin(), message.stop_token_ids().end());
  options.ignore_eos = message.ignore_eos();
  return options;
}

void write_score(const ScoredToken& token, v1::TokenScore& score) {
  score.set_logprob(token.logprob);
  for (const Candidate& candidate : token.top) {
    v1::TokenAlternative& alternative = *score.add_top();
    alternative.set_token_id(candidate.id);
    alternative.set_logprob(candidate.logprob);
  }
}

// Returns whether all of the text has now been sent.
bool add_text(std::string_view text, size_t& sent, v1::TokenSpan& span) {
  const std::string_view piece = shortened(text.substr(sent), kSpanBytes);
  span.set_text(piece.data(), piece.size());
  sent += piece.size();
  return sent == text.size();
}

void write_finish(const ChoiceDelta& delta, v1::GenerateResponse& message) {
  if (!delta.finish) return;
  message.set_finish_reason(delta.finish == Finish::kStop ? v1::FINISH_REASON_STOP
                                                          : v1::FINISH_REASON_LENGTH);
  if (delta.stop_token_id) message.set_stop_token_id(*delta.stop_token_id);
  if (delta.stop_string) message.set_stop_string(*delta.stop_string);
}

void write_usage(const Usage& usage, v1::TokenUsage& message) {
  message.set_prompt_tokens(usage.prompt_tokens);
  message.set_completion_tokens(usage.completion_tokens);
  message.set_cached_tokens(usage.cached_tokens);
}

}  // namespace

Result<GenerationRequest> read_message(const v1::GenerateRequest& message) {
  GenerationRequest request{.model = message.model(), .options = read_options(message.options())};
  request.options.echo = message.echo();
  if (message.has_token_ids()) {
    const auto& ids = message.token_ids().ids();
    request.prompts.emplace_back(std::vector<TokenId>(ids.begin(), ids.end()));
  } else if (message.prompt_case() == v1::GenerateRequest::kText) {
    request.prompts.emplace_back(message.text());
  } else {
    return invalid("a prompt is required: set text or token_ids");
  }
  return request;
}

Result<GenerationRequest> read_message(const v1::ChatRequest& message) {
  Conversation conversation;
  for (const v1::ChatTurn& turn : message.messages()) {
    conversation.messages.push_back({.role = turn.role(), .content = turn.content()});
  }
  if (message.has_add_generation_prompt()) {
    conversation.add_generation_prompt = message.add_generation_prompt();
  }
  if (!message.chat_template_kwargs_json().empty()) {
    LS_ASSIGN(conversation.variables, JsonInput().parse_object(message.chat_template_kwargs_json(),
                                                               "chat_template_kwargs_json"));
  }
  GenerationRequest request{.model = message.model(), .options = read_options(message.options())};
  request.prompts.emplace_back(std::move(conversation));
  return request;
}

ResponseCutter::ResponseCutter(AnswerProgress progress, bool opens_stream)
    : progress_(std::move(progress)), opens_stream_(opens_stream) {}

void ResponseCutter::next(v1::GenerateResponse& message) {
  const GenerationPlan& plan = *progress_.plan;
  const ChoiceDelta& delta = progress_.choices[choice_];
  message.Clear();
  message.set_index(delta.index);
  if (std::exchange(opens_stream_, false)) {
    message.set_seed(plan.sampling.seed);
    message.set_system_fingerprint(plan.serving.fingerprint);
  }
  if (delta.first && plan.options.echo && !add_prompt(delta, *message.mutable_prompt())) return;
  if (!add_output(delta, *message.mutable_output())) return;
  write_finish(delta, message);
  prompt_ = output_ = {};
  ++choice_;
  if (done() && progress_.last && !progress_.error) {
    write_usage(progress_.usage, *message.mutable_usage());
  }
}

bool ResponseCutter::add_prompt(const ChoiceDelta& delta, v1::TokenSpan& span) {
  const Prompt& prompt = progress_.plan->prompt_of(delta.index);
  const size_t end = std::min(prompt.ids.size(), prompt_.tokens + kSpanTokens);
  for (size_t& at = prompt_.tokens; at < end; ++at) {
    span.add_token_ids(prompt.ids[at]);
    if (!progress_.plan->options.logprobs) continue;
    v1::TokenScore& score = *span.add_scores();
    if (at > 0 && at <= delta.prompt_scores.size()) write_score(delta.prompt_scores[at - 1], score);
  }
  return add_text(prompt.text, prompt_.bytes, span) && end == prompt.ids.size();
}

bool ResponseCutter::add_output(const ChoiceDelta& delta, v1::TokenSpan& span) {
  const size_t end = std::min(delta.tokens.size(), output_.tokens + kSpanTokens);
  for (size_t& at = output_.tokens; at < end; ++at) {
    span.add_token_ids(delta.tokens[at].id);
    if (progress_.plan->options.logprobs) write_score(delta.tokens[at], *span.add_scores());
  }
  // Text goes with the last of its tokens, so that it is never ahead of them.
  return end == delta.tokens.size() && add_text(delta.text, output_.bytes, span);
}

}  // namespace lockstep
