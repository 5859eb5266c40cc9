#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/request.h"

namespace lockstep {

// One request that `verify` sends in every way.
struct VerifyCase {
  std::string name;
  std::vector<TokenId> prompt;
  int max_tokens = 0;
  float temperature = 0;
  int top_k = 0;
  float top_p = 1;
  uint64_t seed = 0;
  std::vector<TokenBias> biases;
};

// What a server gave for the positions after a case's prompt.
struct VerifyAnswer {
  std::vector<ScoredToken> tokens;
  bool scored = false;  // else only the ids are set
  int cached_tokens = 0;
};

// The usual cases need no more. A longer context adds one that fills it.
inline constexpr int kVerifyContext = 640;
// How many of the likeliest tokens are compared at each position.
inline constexpr int kVerifyAlternatives = 5;

// Always the same for a vocabulary and a context. The shortest prompts come first.
std::vector<VerifyCase> verify_cases(int vocab_size, int context);

// Further ones, whose answers repeat themselves enough for drafts to be accepted and rejected.
std::vector<VerifyCase> repeating_cases(int vocab_size, int context);

struct Comparison {
  double largest_gap = 0;  // between two logprobs
  std::string difference;  // the first; empty if there is none
};

// With no tolerance, ids and the bits of logprobs must be equal. With one, logprobs may be that far
// apart, and are compared only while the tokens agree. A greedy choice may then differ only where
// the reference's two choices are within twice the tolerance.
Comparison compare_answers(const VerifyCase& request, const VerifyAnswer& reference,
                           const VerifyAnswer& answer, std::optional<double> tolerance);

}  // namespace lockstep
