#include "proto/request_codec.h"

#include "lockstep/wire/cluster.pb.h"

namespace lockstep {
namespace {

void write(const LogitRules& value, wire::LogitRules& out) {
  for (const TokenBias& bias : value.biases) {
    out.add_bias_ids(bias.id);
    out.add_biases(bias.bias);
  }
  out.set_repetition_penalty(value.repetition_penalty);
  out.set_frequency_penalty(value.frequency_penalty);
  out.set_presence_penalty(value.presence_penalty);
  out.set_min_tokens(value.min_tokens);
}

Result<LogitRules> read(const wire::LogitRules& in) {
  if (in.bias_ids_size() != in.biases_size()) {
    return invalid("a request has {} biased tokens and {} biases", in.bias_ids_size(),
                   in.biases_size());
  }
  LogitRules value{.repetition_penalty = in.repetition_penalty(),
                   .frequency_penalty = in.frequency_penalty(),
                   .presence_penalty = in.presence_penalty(),
                   .min_tokens = in.min_tokens()};
  for (int i = 0; i < in.biases_size(); ++i) value.biases.push_back({in.bias_ids(i), in.biases(i)});
  return value;
}

}  // namespace

void encode(const Request& value, wire::Request& out) {
  out.set_id(value.id);
  out.mutable_prompt()->Add(value.prompt.begin(), value.prompt.end());
  out.mutable_output()->Add(value.output.begin(), value.output.end());
  out.set_max_tokens(value.max_tokens);
  out.set_seed(value.sampling.seed);
  out.set_choice(value.sampling.choice);
  out.set_temperature(value.sampling.temperature);
  out.set_top_k(value.sampling.top_k);
  out.set_top_p(value.sampling.top_p);
  out.set_min_p(value.sampling.min_p);
  out.mutable_stop_ids()->Add(value.stop_ids.begin(), value.stop_ids.end());
  if (value.logprobs) out.set_logprobs(*value.logprobs);
  out.set_score_prompt(value.score_prompt);
  write(value.rules, *out.mutable_rules());
  out.set_grammar(value.grammar);
  out.set_cache_salt(value.cache_salt);
  out.set_log_id(value.log_id);
}

Result<Request> decode(const wire::Request& in) {
  LS_ASSIGN(LogitRules rules, read(in.rules()));
  return Request{
      .id = in.id(),
      .prompt = {in.prompt().begin(), in.prompt().end()},
      .output = {in.output().begin(), in.output().end()},
      .max_tokens = in.max_tokens(),
      .sampling = {in.seed(), in.choice(), in.temperature(), in.top_k(), in.top_p(), in.min_p()},
      .stop_ids = {in.stop_ids().begin(), in.stop_ids().end()},
      .logprobs = in.has_logprobs() ? std::optional(in.logprobs()) : std::nullopt,
      .score_prompt = in.score_prompt(),
      .rules = std::move(rules),
      .grammar = in.grammar(),
      .cache_salt = in.cache_salt(),
      .log_id = in.log_id()};
}

}  // namespace lockstep
