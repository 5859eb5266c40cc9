#pragma once

#include <algorithm>
#include <cstdint>

// The bounds on a step's rules. The scheduler keeps to them, and each rank takes memory by them.

namespace lockstep {

inline constexpr int kMaxBiases = 1024;
// Of a request with min_tokens, which bans each with one more bias.
inline constexpr int kMaxHeldStops = 1024;

// Of all the sequences of a step that have rules. Each draft takes a mask and biases of its own.
inline constexpr int kMaxRuledDrafts = 64;

// How many sequences of a step may have rules, and how many histories it may have.
constexpr int most_ruled_sequences(int max_sequences, int max_step_tokens) {
  return std::min(max_sequences, max_step_tokens);
}

constexpr int most_ruled_draws(int max_sequences, int max_step_tokens) {
  const int sequences = most_ruled_sequences(max_sequences, max_step_tokens);
  return sequences + std::min(kMaxRuledDrafts, max_step_tokens - sequences);
}

// The most tokens in all the histories of a step. Only prompts that are mostly cached come near it.
constexpr int64_t history_capacity(int max_model_len, int max_step_tokens) {
  return int64_t{4} * max_model_len + max_step_tokens;
}

}  // namespace lockstep
