#pragma once

#include <cstdint>

namespace lockstep {

using TokenId = int32_t;

// The most alternatives that a position's logprobs may list.
inline constexpr int kMaxLogprobs = 20;

// How one token is drawn from a row of logits. Kernels read this struct as it is.
struct Sampling {
  uint64_t seed = 0;
  uint32_t choice = 0;    // index among a request's choices
  float temperature = 1;  // 0 is greedy
  int32_t top_k = 0;      // 0 keeps all
  float top_p = 1;        // in (0, 1]; applies to what top_k kept
  float min_p = 0;  // in [0, 1]; first drops what is less than this times as likely as the best

  bool operator==(const Sampling&) const = default;
};

}  // namespace lockstep
