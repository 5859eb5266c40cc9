#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/error.h"
#include "base/sampling.h"

namespace lockstep {

using RequestId = uint64_t;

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

  bool last() const { return finish || error; }
  bool operator==(const RequestUpdate&) const = default;
};

}  // namespace lockstep
