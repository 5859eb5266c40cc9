#include "coordinator/api/generate/sampling_plan.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "coordinator/api/generate/limits.h"

namespace lockstep {
namespace {

// Every comparison in this file is written so that NaN fails it.
Result<float> in_range(std::string_view field, double value, double least, double most) {
  if (value >= least && value <= most) return static_cast<float>(value);
  return invalid("{} must be {} to {}; got {}", field, least, most, value);
}

Result<std::vector<TokenBias>> plan_biases(const std::vector<LogitBias>& given, int vocab_size) {
  if (given.size() > kMaxLogitBiases) {
    return invalid("logit_bias has {} ids; the limit is {}", given.size(), kMaxLogitBiases);
  }
  std::vector<TokenBias> biases;
  for (const auto& [id, bias] : given) {
    if (id < 0 || id >= vocab_size) {
      return invalid("logit_bias has the token id {}; the model's ids are 0 to {}", id,
                     vocab_size - 1);
    }
    if (std::isnan(bias)) return invalid("logit_bias of the token id {} is not a number", id);
    // Clients of vLLM, which clamps too, ban a token with any large number.
    const double bounded = std::clamp(bias, -kMaxLogitBias, kMaxLogitBias);
    biases.push_back({static_cast<TokenId>(id), static_cast<float>(bounded)});
  }
  std::ranges::sort(biases, {}, &TokenBias::id);
  const auto twice = std::ranges::adjacent_find(biases, {}, &TokenBias::id);
  if (twice != biases.end()) return invalid("logit_bias has the token id {} twice", twice->id);
  return biases;
}

}  // namespace

Result<Sampling> plan_sampling(const GenerationOptions& options, const ServedModel& model,
                               uint64_t spare_seed) {
  const SamplingDefaults& defaults = model.sampling_defaults();
  const double temperature = options.temperature.value_or(defaults.temperature);
  if (!(temperature >= 0 && temperature <= std::numeric_limits<float>::max())) {
    return invalid("temperature must be 0 or more, and finite; got {}", temperature);
  }
  const double top_p = options.top_p.value_or(defaults.top_p);
  if (options.top_p && !(top_p > 0 && top_p <= 1)) {
    return invalid("top_p must be above 0 and at most 1; got {}", top_p);
  }
  const int64_t top_k = options.top_k.value_or(defaults.top_k);
  if (top_k < -1) return invalid("top_k must be -1 or more; got {}", top_k);
  LS_ASSIGN(const float min_p, in_range("min_p", options.min_p.value_or(defaults.min_p), 0, 1));

  Sampling sampling{.seed = options.seed.value_or(spare_seed),
                    .temperature = static_cast<float>(temperature)};
  if (sampling.temperature == 0) return sampling;  // every truncation keeps the likeliest token
  if (top_k > 0 && top_k < model.vocab_size()) sampling.top_k = static_cast<int32_t>(top_k);
  sampling.top_p = std::max(static_cast<float>(top_p), std::numeric_limits<float>::min());
  sampling.min_p = min_p;
  return sampling;
}

Result<LogitRules> plan_rules(const GenerationOptions& options, const ServedModel& model) {
  LogitRules rules;
  LS_ASSIGN(rules.biases, plan_biases(options.logit_bias, model.vocab_size()));
  const double repetition =
      options.repetition_penalty.value_or(model.sampling_defaults().repetition_penalty);
  LS_ASSIGN(rules.repetition_penalty, in_range("repetition_penalty", repetition,
                                               kMinRepetitionPenalty, kMaxRepetitionPenalty));
  LS_ASSIGN(rules.frequency_penalty, in_range("frequency_penalty", options.frequency_penalty,
                                              -kMaxCountPenalty, kMaxCountPenalty));
  LS_ASSIGN(rules.presence_penalty, in_range("presence_penalty", options.presence_penalty,
                                             -kMaxCountPenalty, kMaxCountPenalty));
  if (options.min_tokens < 0 || options.min_tokens > std::numeric_limits<int>::max()) {
    return invalid("min_tokens must be 0 to max_tokens; got {}", options.min_tokens);
  }
  rules.min_tokens = static_cast<int>(options.min_tokens);
  return rules;
}

}  // namespace lockstep
