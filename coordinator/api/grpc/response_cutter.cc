#include "coordinator/api/grpc/response_cutter.h"

#include <algorithm>
#include <utility>

#include "coordinator/api/generate/characters.h"

namespace lockstep {
namespace {

// With 20 alternatives a token, a message stays under 3 MB.
constexpr size_t kSpanTokens = 2048;  // in each of its two spans
constexpr size_t kMessageCalls = 1024;
constexpr size_t kMessageTextBytes = 1 << 20;

void write_score(const ScoredToken& token, v1::TokenScore& score) {
  score.set_logprob(token.logprob);
  for (const Candidate& candidate : token.top) {
    v1::TokenAlternative& alternative = *score.add_top();
    alternative.set_token_id(candidate.id);
    alternative.set_logprob(candidate.logprob);
  }
}

void write_finish(const ChoiceDelta& delta, v1::GenerateResponse& message) {
  if (!delta.finish) return;
  message.set_finish_reason(delta.finished_with_calls       ? v1::FINISH_REASON_TOOL_CALLS
                            : delta.finish == Finish::kStop ? v1::FINISH_REASON_STOP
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

ResponseCutter::ResponseCutter(AnswerProgress progress, bool opens_stream, bool continuous_usage)
    : progress_(std::move(progress)),
      opens_stream_(opens_stream),
      continuous_usage_(continuous_usage) {}

void ResponseCutter::next(v1::GenerateResponse& message) {
  const GenerationPlan& plan = *progress_.plan;
  const ChoiceDelta& delta = progress_.choices[choice_];
  room_ = kMessageTextBytes;
  message.Clear();
  message.set_index(delta.index);
  if (plan.has_one_seed() ? opens_stream_ : delta.first)
    message.set_seed(plan.seed_of(delta.index));
  if (std::exchange(opens_stream_, false)) message.set_system_fingerprint(plan.serving.fingerprint);
  // Text goes with the last of its tokens, so that it is never ahead of them.
  const bool whole =
      (!delta.first || !plan.options.echo || add_prompt(delta, *message.mutable_prompt())) &&
      add_tokens(delta, *message.mutable_output()) &&
      add_text(delta.reasoning, sent_.reasoning_bytes, *message.mutable_reasoning()) &&
      add_text(delta.text, sent_.text_bytes, *message.mutable_output()->mutable_text()) &&
      add_calls(delta, message);
  if (whole) {
    write_finish(delta, message);
    sent_ = {};
    ++choice_;
  }
  if (continuous_usage_ || (done() && progress_.last && !progress_.error)) {
    write_usage(progress_.usage, *message.mutable_usage());
  }
}

bool ResponseCutter::add_prompt(const ChoiceDelta& delta, v1::TokenSpan& span) {
  const Prompt& prompt = progress_.plan->prompt_of(delta.index);
  const size_t end = std::min(prompt.ids.size(), sent_.prompt_tokens + kSpanTokens);
  for (size_t& at = sent_.prompt_tokens; at < end; ++at) {
    span.add_token_ids(prompt.ids[at]);
    if (!progress_.plan->options.logprobs) continue;
    v1::TokenScore& score = *span.add_scores();
    if (at > 0 && at <= delta.prompt_scores.size()) write_score(delta.prompt_scores[at - 1], score);
    if (at < prompt.offsets.size()) span.add_text_offsets(prompt.offsets[at]);
  }
  return add_text(prompt.text, sent_.prompt_bytes, *span.mutable_text()) &&
         end == prompt.ids.size();
}

bool ResponseCutter::add_tokens(const ChoiceDelta& delta, v1::TokenSpan& span) {
  const size_t end = std::min(delta.tokens.size(), sent_.tokens + kSpanTokens);
  for (size_t& at = sent_.tokens; at < end; ++at) {
    span.add_token_ids(delta.tokens[at].id);
    if (progress_.plan->options.logprobs) write_score(delta.tokens[at], *span.add_scores());
    if (at < delta.offsets.size()) span.add_text_offsets(delta.offsets[at]);
  }
  return end == delta.tokens.size();
}

bool ResponseCutter::add_calls(const ChoiceDelta& delta, v1::GenerateResponse& message) {
  const size_t end = std::min(delta.calls.size(), sent_.calls + kMessageCalls);
  for (size_t& at = sent_.calls; at < end; ++at) {
    const ToolCallDelta& call = delta.calls[at];
    std::string arguments;
    const bool opens = sent_.argument_bytes == 0;
    const bool whole = add_text(call.arguments, sent_.argument_bytes, arguments);
    if (!whole && arguments.empty()) return false;
    v1::ToolCallDelta& piece = *message.add_tool_calls();
    piece.set_index(call.index);
    piece.set_arguments_json(std::move(arguments));
    if (opens) {
      piece.set_id(call.id);
      piece.set_name(call.name);
    }
    if (!whole) return false;
    sent_.argument_bytes = 0;
  }
  return end == delta.calls.size();
}

bool ResponseCutter::add_text(std::string_view text, size_t& sent, std::string& piece) {
  piece = shortened(text.substr(sent), room_);
  room_ -= piece.size();
  sent += piece.size();
  return sent == text.size();
}

}  // namespace lockstep
