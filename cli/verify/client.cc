#include "cli/verify/client.h"

#include <future>

#include "cli/inference_client.h"

namespace lockstep {
namespace {

v1::GenerateRequest encode(const VerifyQuestion& question) {
  const VerifyCase& request = *question.request;
  v1::GenerateRequest message;
  for (const TokenId id : request.prompt) message.mutable_token_ids()->add_ids(id);
  v1::GenerationOptions& options = *message.mutable_options();
  options.set_max_tokens(question.rescore ? 0 : request.max_tokens);
  options.set_temperature(request.temperature);
  options.set_top_k(request.top_k);
  options.set_top_p(request.top_p);
  options.set_min_p(0);  // the model's own defaults may not be neutral
  options.set_repetition_penalty(1);
  options.set_seed(request.seed);
  options.set_ignore_eos(true);
  for (const auto& [id, bias] : request.biases) (*options.mutable_logit_bias())[id] = bias;
  if (question.logprobs) options.set_logprobs(kVerifyAlternatives);
  if (question.rescore) {
    message.set_echo(true);
    for (const ScoredToken& token : question.rescore->tokens) {
      message.mutable_token_ids()->add_ids(token.id);
    }
  }
  return message;
}

Result<VerifyAnswer> decode(const VerifyQuestion& question, const v1::GenerateResponse& whole) {
  const v1::TokenSpan& span = question.rescore ? whole.prompt() : whole.output();
  const int first = question.rescore ? static_cast<int>(question.request->prompt.size()) : 0;
  const int count = first + question.request->max_tokens;
  if (span.token_ids_size() != count || (question.logprobs && span.scores_size() != count)) {
    return internal_error("expected {} tokens, and got {} with {} scores", count,
                          span.token_ids_size(), span.scores_size());
  }
  VerifyAnswer answer{.scored = question.logprobs,
                      .cached_tokens = static_cast<int>(whole.usage().cached_tokens())};
  for (int index = first; index < count; ++index) {
    ScoredToken& token = answer.tokens.emplace_back(ScoredToken{.id = span.token_ids(index)});
    if (!question.logprobs) continue;
    token.logprob = span.scores(index).logprob();
    for (const v1::TokenAlternative& top : span.scores(index).top()) {
      token.top.push_back({top.token_id(), top.logprob()});
    }
  }
  return answer;
}

Result<VerifyAnswer> ask(InferenceClient& client, const VerifyQuestion& question) {
  v1::GenerateResponse whole;
  LS_TRY(client.generate(encode(question), [&](const auto& part) { whole.MergeFrom(part); }));
  return decode(question, whole);
}

}  // namespace

Result<std::vector<VerifyAnswer>> ask_together(const std::string& address,
                                               std::span<const VerifyQuestion> questions) {
  LS_ASSIGN(const auto client, InferenceClient::create({.address = address}));
  std::vector<std::future<Result<VerifyAnswer>>> calls;
  for (const VerifyQuestion& question : questions) {
    calls.push_back(std::async(std::launch::async, [&] { return ask(*client, question); }));
  }
  std::vector<VerifyAnswer> answers;
  for (size_t index = 0; index < calls.size(); ++index) {
    Result<VerifyAnswer> answer = calls[index].get();
    if (!answer) return within(questions[index].request->name, answer.error());
    answers.push_back(std::move(*answer));
  }
  return answers;
}

Result<VerifyDrafts> count_drafts(const std::string& address) {
  LS_ASSIGN(const auto client, InferenceClient::create({.address = address}));
  LS_ASSIGN(const v1::StatusResponse status, client->cluster_status());
  VerifyDrafts drafts;
  for (const v1::ReplicaStatus& replica : status.replicas()) {
    drafts.checked += replica.drafted_tokens();
    drafts.accepted += replica.accepted_drafts();
  }
  return drafts;
}

}  // namespace lockstep
