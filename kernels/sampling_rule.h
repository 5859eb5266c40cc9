#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "base/penalties.h"
#include "base/sampling.h"
#include "kernels/random.h"

// The sampling rule, shared by all backends.
//
// 1. Logits pass through clean_logit(). Tokens at -inf are never drawn or listed, and a row with
//    no other token gives token 0.
// 2. If the request has rules, a token outside the grammar's mask goes to -inf, and each other
// logit
//    passes through adjusted_logit(): bias and min_tokens, and then the penalties.
// 3. Tokens are ranked by rank_key(). Greedy takes the first.
// 4. min_p keeps the tokens that reach least_logit(), and top_k the first k of those. top_p then
//    keeps the first token, and each token for which the token_mass() of those before it is under
//    mass_limit() of all that were kept.
// 5. The kept token with the highest rank_key(scaled_logit() + gumbel()) is drawn.
// 6. A logprob is logprob_of() over the whole row as step 1 left it.
//
// The meanings and their order are vLLM's.

#ifdef __CUDACC__
#define LS_ANY_DEVICE __host__ __device__ inline
#else
#define LS_ANY_DEVICE inline
#endif

namespace lockstep {

// Logprobs are finite, so that JSON can carry them: an impossible token scores this.
inline constexpr float kLowestLogprob = -0x1.fffffep127f;

// NaN becomes -inf, +inf the largest float, and -0 becomes +0.
LS_ANY_DEVICE float clean_logit(float logit) {
  return logit != logit ? -INFINITY : fminf(logit, 0x1.fffffep127f) + 0.0f;
}

// A token's tally says how a sequence has used it: kInPrompt if its prompt holds it, plus kInOutput
// for each time that its output does.
inline constexpr uint32_t kInPrompt = 1;
inline constexpr uint32_t kInOutput = 2;

// A bias of -inf bans the token, which is how min_tokens holds back a stop id. Nothing else does:
// a result that overflows becomes the nearest finite number.
LS_ANY_DEVICE float adjusted_logit(float raw, float bias, uint32_t tally, Penalties penalties) {
  float logit = clean_logit(raw);
  if (logit == -INFINITY || bias == -INFINITY) return -INFINITY;
  logit += bias;
  if (tally > 0) logit = logit > 0 ? logit / penalties.repetition : logit * penalties.repetition;
  if (const uint32_t times = tally / kInOutput; times > 0) {
    logit -= penalties.frequency * static_cast<float>(times);
    logit -= penalties.presence;
  }
  return fmaxf(clean_logit(logit), -0x1.fffffep127f);
}

// Higher for a higher value, and for a lower id among equal values. Never 0.
LS_ANY_DEVICE uint64_t rank_key(float value, TokenId id) {
  const auto bits = std::bit_cast<uint32_t>(value + 0.0f);
  const uint32_t ordered = bits >> 31 ? ~bits : bits | 0x80000000u;
  return uint64_t{ordered} << 32 | ~static_cast<uint32_t>(id);
}

LS_ANY_DEVICE TokenId id_of_key(uint64_t key) {
  return static_cast<TokenId>(~static_cast<uint32_t>(key));
}

LS_ANY_DEVICE float value_of_key(uint64_t key) {
  const auto ordered = static_cast<uint32_t>(key >> 32);
  return std::bit_cast<float>(ordered >> 31 ? ordered & 0x7fffffffu : ~ordered);
}

// The best of `count` (logit, id) pairs.
LS_ANY_DEVICE TokenId elect(const float* nominations, int count) {
  uint64_t best = 0;
  for (int i = 0; i < count; ++i) {
    const uint64_t key = rank_key(nominations[2 * i], static_cast<TokenId>(nominations[2 * i + 1]));
    if (key > best) best = key;
  }
  return id_of_key(best);
}

LS_ANY_DEVICE float scaled_logit(float logit, float best, float temperature) {
  return (logit - best) / temperature;
}

// The logit of a token that, at this temperature, is min_p times as likely as the best.
LS_ANY_DEVICE float least_logit(float best, const Sampling& sampling) {
  return sampling.min_p > 0 ? best + sampling.temperature * logf(sampling.min_p) : -INFINITY;
}

// Masses are integers, so their sum does not depend on its order.
LS_ANY_DEVICE uint64_t token_mass(float scaled) {
  return static_cast<uint64_t>(expf(scaled) * 0x1p38f);
}

LS_ANY_DEVICE uint64_t mass_limit(uint64_t total, float top_p) {
  return static_cast<uint64_t>(ceil(static_cast<double>(total) * static_cast<double>(top_p)));
}

LS_ANY_DEVICE uint64_t noise_key(const Sampling& sampling, int position) {
  const uint64_t choice = random_bits(random_bits(sampling.seed, 0), sampling.choice);
  return random_bits(choice, static_cast<uint64_t>(position));
}

// Large noise comes from u near 0, where floats are dense, so rare tokens keep their true odds.
LS_ANY_DEVICE float gumbel(uint64_t key, TokenId id) {
  const float u = static_cast<float>(random_bits(key, static_cast<uint64_t>(id)) | 1) * 0x1p-64f;
  return -logf(-log1pf(-fminf(u, 0x1.fffffep-1f)));
}

// `log_sum` is the logarithm of the sum of exp(logit - best) over the row.
LS_ANY_DEVICE float logprob_of(float logit, float best, float log_sum) {
  return logit == -INFINITY ? kLowestLogprob : fmaxf((logit - best) - log_sum, kLowestLogprob);
}

}  // namespace lockstep
