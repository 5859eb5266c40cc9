#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/sampling.h"

namespace lockstep {

using RequestId = uint64_t;

struct TokenBias {
  TokenId id = 0;
  float bias = 0;

  bool operator==(const TokenBias&) const = default;
};

// What changes a row of logits before a token is drawn from it. Logprobs are of the row as it was.
struct LogitRules {
  std::vector<TokenBias> biases;  // ids ascending
  float repetition_penalty = 1;   // on the tokens of the prompt and the output
  float frequency_penalty = 0;    // these two on those of the output
  float presence_penalty = 0;
  int min_tokens = 0;  // no stop id is drawn while the output is shorter

  bool operator==(const LogitRules&) const = default;
};

// The bytes of each token, as grammars see them. One with none is never allowed, unless it is a
// stop.
using TokenBytes = std::vector<std::string>;

// One choice of one client request, in tokens. It is all that a replica needs to produce the
// answer, or to continue one that another replica began.
struct Request {
  RequestId id = 0;
  std::vector<TokenId> prompt;
  std::vector<TokenId> output;  // already delivered; not reported again
  int max_tokens = 0;           // limits the whole output. 0 only scores the prompt.
  Sampling sampling;
  std::vector<TokenId> stop_ids;  // the output ends with the first of these, which is reported
  std::optional<int> logprobs;    // score each token, and this many of the likeliest
  bool score_prompt = false;      // also score prompt[1..]; needs `logprobs`
  LogitRules rules;
  // Empty, or what grammar/ made. The output then follows it, and a stop id comes only at its end.
  std::string grammar;
  // Requests share cached prefixes only if these are equal.
  std::string cache_salt;
  std::string log_id;  // what the client knows its request by; only for logs

  bool operator==(const Request&) const = default;
};

struct Candidate {
  TokenId id = 0;
  float logprob = 0;

  bool operator==(const Candidate&) const = default;
};

// `logprob` and `top` are set only when the request asked for logprobs.
struct ScoredToken {
  TokenId id = 0;
  float logprob = 0;
  std::vector<Candidate> top;  // likeliest first

  bool operator==(const ScoredToken&) const = default;
};

enum class Finish { kStop, kLength };

// What happened to a request since its last update. An update with `finish` or `error` is the last.
struct RequestUpdate {
  RequestId id = 0;
  // The next scores of prompt[1..]. Each is reported once, in order, and no later than the first
  // output token.
  std::vector<ScoredToken> prompt;
  std::vector<ScoredToken> output;
  int cached_tokens = 0;  // prompt tokens found in the prefix cache on first admission
  std::optional<Finish> finish;
  std::optional<Error> error;
  // On the first update from each replica: the time since it launched the request's first step.
  std::optional<std::chrono::microseconds> ran_for;

  bool last() const { return finish || error; }
  bool operator==(const RequestUpdate&) const = default;
};

}  // namespace lockstep
