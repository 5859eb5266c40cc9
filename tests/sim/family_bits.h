#pragma once

#include <vector>

#include "base/request.h"

// How a device of the second family differs from the first: it draws other tokens, and gives other
// scores. So a stream that changes family shows it.

namespace lockstep::sim {

inline void skew(Sampling& sampling) { sampling.seed = ~sampling.seed; }

inline void skew(std::vector<ScoredToken>& tokens) {
  for (ScoredToken& token : tokens) token.logprob *= 2;
}

}  // namespace lockstep::sim
